"""`synthesize`, from a table to a table."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TypedDict, Unpack

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError, check_count
from kcef_graph._common.parallel import parallel_map, progress_bar, single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.dag import as_graph, build_dag, explicit_graph, graph_columns, is_keyword
from kcef_graph._data.grouping import with_found_groups
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Time
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Codes, Companions, Graph, Kinds, PerRow, Table
from kcef_graph._fit.plan import Estimators
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.units import effective
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._model.api import fit
from kcef_graph._model.model import Model, network_of
from kcef_graph._model.series import process_of
from kcef_graph._queries import tables
from kcef_graph._series.training import check_roles
from kcef_graph._stating.forms import Nodes
from kcef_graph._synthesis.censored import Censoring
from kcef_graph._synthesis.disclosure import find_subjects
from kcef_graph._synthesis.source import Source, keys_first
from kcef_graph._synthesis.subjects import new_subjects
from kcef_graph._synthesis.synthesizer import Synthesizer

_MOST_ROWS = 20_000
"""How values were recorded is learnt from this many random rows."""
_LEAST_SHARE = 0.001
_TRIAL_ROWS = 10_000
_LEAST_BLOCK = 500
_MOST_BLOCKS = 32

Condition = Callable[[pd.DataFrame], ArrayLike]


class FitOptions(TypedDict, total=False):
    nodes: Nodes | None
    columns: Kinds
    estimator: Estimators
    weights: PerRow
    counts: PerRow
    groups: PerRow
    time: Hashable
    events: Companions
    entry: Companions
    exposure: Companions
    na_values: Codes
    encoding: str | None
    rng: Seed
    n_jobs: int | None
    progress: bool | None


def synthesize(
    data: Table,
    n: int | None = None,
    graph: Graph = "full",
    *,
    where: Condition | None = None,
    **fit_options: Unpack[FitOptions],
) -> pd.DataFrame:
    """Fit a model to a table, and draw new rows as the table would have recorded them.

    Rows keep its rounding, heaps, range, dates, dtypes, exact relations and orderings, and have
    blanks that depend on the other columns. Censored cells stay censored, with their events.
    Identifiers are replaced by fresh ones, and free text
    is left out with a `DataWarning`. No row, value or label that one subject alone has is shown,
    but this is no formal guarantee of privacy.

    With `time=`, it draws whole new subjects, who keep the rounding, exact relations, blanks and
    dropout.

    Args:
        data: A table in any form that `kg.fit` takes. It is read into memory.
        n: How many rows to give; by default as many as the table has, or as its counts sum to.
        graph: As in `kg.fit`.
        where: A function of a frame that gives True for each row to keep. Others are drawn again.
        **fit_options: Any other argument of `kg.fit`. `rng`, 0 by default, seeds the draws too.

    Raises:
        DataError: As in `kg.fit`; or fewer than 1 row in 1,000 meets `where`.
        GraphError: As in `kg.fit`.

    >>> rows = kg.synthesize(table.round(1), 50, where=lambda rows: rows["x"] > 0)
    >>> len(rows), bool(rows["x"].min() > 0), rows.equals(rows.round(1))
    (50, True, True)
    """
    if unknown := fit_options.keys() - FitOptions.__annotations__.keys():
        raise TypeError(f"synthesize() got an unexpected keyword argument {min(unknown)!r}")
    if not (where is None or callable(where)):
        raise TypeError("where must be a function of a frame, as in lambda t: t['age'] >= 18.")
    said = map(fit_options.get, ("weights", "counts", "groups"))
    roles = Roles(
        *said,
        encoding=fit_options.get("encoding"),
        na_values=fit_options.get("na_values"),
        events=fit_options.pop("events", None),
        entry=fit_options.pop("entry", None),
        exposure=fit_options.pop("exposure", None),
    )
    frame = training_frame(data, roles, fit_options.get("columns"))
    if n is None:
        counts = roles.count(frame)
        n = len(frame) if counts is None else int(counts.sum())
    check_count("n", n, 0)
    fitting, learning, drawing = streams(fit_options.get("rng", 0), 3)
    kinds = fit_options.get("columns")
    if fit_options.get("time") is not None:
        if where is not None or any(map(roles.has, ("events", "entry", "exposure"))):
            raise DataError(
                "With time=, synthesize draws whole subjects, and takes none of where=, events=, "
                "entry= and exposure=. Leave them out, and choose among the subjects afterwards."
            )
        return _subjects(frame, n, graph, roles, fit_options | {"rng": fitting}, drawing)
    nodes = graph_columns(as_graph(graph, frame.columns)) or []
    roles = with_found_groups(roles, frame, nodes, kinds)
    censoring = Censoring.of(frame, nodes, kinds, roles)
    recording = [part for parts in censoring.parts.values() for part in parts]
    if recording and not (is_keyword(graph) and graph in ("full", "learn")):
        graph = censoring.graph(_explicit(graph, frame, kinds, roles))
    frame, roles = censoring.frame, roles.of_rows()
    source = Source.of(frame, nodes, kinds, roles, recording)
    network = network_of(_fitted(source, graph, roles, fit_options | {"rng": fitting}))
    n_jobs = fit_options.get("n_jobs")
    progress = fit_options.get("progress")
    synthesizer = _synthesizer(network, frame, roles, learning, n_jobs, progress)

    def as_table(codes: Array) -> pd.DataFrame:
        return censoring.restored(source.table(network.schema, codes))

    keep = where and partial(_meeting, where, as_table)
    return as_table(draw_rows(synthesizer, n, keep, drawing, n_jobs, progress))


def _subjects(
    frame: pd.DataFrame,
    rows: int,
    graph: Graph,
    roles: Roles,
    options: FitOptions,
    rng: np.random.Generator,
) -> pd.DataFrame:
    check_roles(roles, options["time"])
    nodes = graph_columns(as_graph(graph, frame.columns)) or []
    source = Source.of(frame, [*nodes, options["time"]], options.get("columns"), roles)
    process = process_of(_fitted(source, graph, roles, options))
    assert process is not None
    return single_threaded(new_subjects, process, source, rows, rng, options.get("progress"))


def _explicit(graph: Graph, frame: pd.DataFrame, kinds: Kinds, roles: Roles) -> nx.DiGraph:
    if not is_keyword(graph):
        return explicit_graph(graph, frame.columns)
    return build_dag(
        graph, infer_schema(roles.blanked(frame), None, kinds, roles).names
    ).to_networkx()


def _fitted(source: Source, graph: Graph, roles: Roles, options: FitOptions) -> Model:
    frame = source.frame
    if roles.groups_found:
        options["groups"] = roles.group(frame, 0)
        roles = replace(roles, groups=None)
    if is_keyword(graph):
        reserved = roles.named(frame.columns)
        made = [name for name in (*source.identifiers, *source.empty) if name not in reserved]
        if len(made) + len(reserved) < frame.shape[1]:
            frame = frame.loc[:, [name not in made for name in frame.columns]]
            options["na_values"] = roles.within(frame.columns).na_values
        frame = keys_first(frame) if graph == "full" else frame
        declared = options.get("columns") or {}
        options["columns"] = {**dict.fromkeys(source.times, Time()), **declared}
    return fit(frame, graph, **options)


def _synthesizer(
    network: Network,
    frame: pd.DataFrame,
    roles: Roles,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> Synthesizer:
    weight = roles.weight(frame)
    rows = rng.permutation(np.flatnonzero(weight))
    codes = tables.read(network, frame.iloc[rows]).evidence.known
    group = roles.group(frame, int(rng.integers(2**63)))
    group = None if group is None else group[rows]
    count = roles.count(frame)
    subjects = find_subjects(codes, group, None if count is None else count[rows])
    keys = rng.random(len(rows))[:_MOST_ROWS]
    folds = keys if group is None else group[:_MOST_ROWS]
    sample = Sample(codes[:_MOST_ROWS], effective(weight[rows[:_MOST_ROWS]]), folds, keys)
    return Synthesizer.of(network, codes, subjects, sample, rng, n_jobs, progress)


def _meeting(where: Condition, as_table: Callable[[Array], pd.DataFrame], codes: Array) -> Array:
    table = as_table(codes)
    answer = where(table)
    if isinstance(answer, pd.Series) and answer.index.sort_values().equals(table.index):
        answer = answer.sort_index()
    if np.shape(answer) != (len(codes),) or pd.Series(answer).dtype.kind != "b":
        raise DataError(
            "where must give one True or False for each row of its frame, as "
            "lambda t: t['age'] >= 18 does."
        )
    return np.asarray(codes[pd.Series(answer).to_numpy(dtype=bool, na_value=False)])


def draw_rows(
    synthesizer: Synthesizer,
    count: int,
    keep: Callable[[Array], Array] | None,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> Array:
    """Rounds of blocks, each sized by the share of rows kept so far and not by the workers."""
    result, kept, tried = np.empty((count, len(synthesizer.network.owner))), 0, 0
    with progress_bar("Synthesizing", count, progress) as bar:
        while kept < count:
            if tried >= _TRIAL_ROWS and kept < _LEAST_SHARE * tried:
                raise DataError(_too_rare(kept, tried, keep is not None))
            size, blocks = _next_round(count - kept, kept, tried)
            tasks = [(size, stream) for stream in streams(rng, blocks)]
            for codes in parallel_map(synthesizer.codes, tasks, n_jobs=n_jobs):
                new = (keep(codes) if keep and len(codes) else codes)[: count - kept]
                result[kept : kept + len(new)] = new
                kept, tried = kept + len(new), tried + size
                bar.update(len(new))
    return result


def _next_round(lacking: int, kept: int, tried: int) -> tuple[int, int]:
    """The rows in a block, and the number of blocks."""
    expected = lacking * (tried + 1) // (kept + 1)
    # While few rows have been kept, their share is too rough to plan a long round by.
    trusted = max(_TRIAL_ROWS - tried, 100 * kept, 0)
    wanted = min(expected, trusted, _MOST_BLOCKS * BLOCK_ROWS)
    size = min(max(wanted, _LEAST_BLOCK), BLOCK_ROWS)
    return size, max(math.ceil(wanted / size), 1)


def _too_rare(kept: int, tried: int, conditioned: bool) -> str:
    found = f"Only {kept:,} of {tried:,} synthetic rows"
    if conditioned:
        return (
            f"{found} met the condition in where=, under the limit of {_LEAST_SHARE:.1%}. Loosen "
            "it, synthesize from the table's rows that meet it, or use model.sample with given=."
        )
    return f"{found} kept the table's ranges and rules. Use the graph 'full', or kg.fit."
