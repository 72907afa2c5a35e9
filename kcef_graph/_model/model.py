"""The class that users hold."""

import os
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import check_count
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import name_index
from kcef_graph._data.partitions import generate, is_partitioned, map_rows
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import ForeignFrame, PerRow, Table
from kcef_graph._laws.network import Network
from kcef_graph._model import training
from kcef_graph._model.display import model_html
from kcef_graph._model.distribution import Distribution
from kcef_graph._model.node import Node
from kcef_graph._queries import residuals, tables
from kcef_graph._queries.between import open_to
from kcef_graph._queries.estimate import Estimate
from kcef_graph._queries.evidence import Given, is_table, parse_evidence, table_evidence
from kcef_graph._queries.expectation import Quantity, expectation
from kcef_graph._queries.interventions import Do, check_mapping, intervene
from kcef_graph._queries.marginal import marginal
from kcef_graph._queries.predictive import predictive
from kcef_graph._queries.probability import Event, probability
from kcef_graph._queries.summary import summarise
from kcef_graph._queries.weighted import DRAWS, LEAST_DRAWS
from kcef_graph._sampling.checks import warn_of
from kcef_graph._sampling.diagnose import diagnose
from kcef_graph._sampling.export import inference_data
from kcef_graph._sampling.posterior.evidence import Evidence
from kcef_graph._sampling.query import Query
from kcef_graph._sampling.samplers import Sampler
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.forms import Nodes, forms_of

if TYPE_CHECKING:
    import dask.dataframe as dd
    from arviz import InferenceData


class Model:
    """A density on a DAG, from `kg.fit`, `kg.define` or `kg.load`. It is immutable and picklable.

    Its methods share these arguments:

    - `data` is a table in a form that `kg.fit` takes, with columns matched by name.
    - `do` maps a node to a value, to an elementwise function of the values it would have had, or
      to a policy: a node in any form that `kg.define` takes.
    - `given` maps a node to a value, a `kg.Between` or a `kg.OneOf`.
    - `sampler` is `kg.HMC()`, `kg.InverseCDF()` or `kg.Emcee()`.
    - `rng` is a seed or a NumPy generator. `n_jobs` follows joblib and never changes a result.
    - `progress` says whether to show a bar; `None` shows one on a terminal or in a notebook.

    They raise `GraphError` for an unknown node, `DataError` for an absent column, a value that
    cannot be used or impossible evidence, and `ValueError` for a count that is too small.

    >>> model.columns, list(model.graph.edges), model["y"].parents
    (('x', 'y'), [('x', 'y')], ('x',))
    """

    __slots__ = ("_network",)

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def graph(self) -> nx.DiGraph:
        """The graph, frozen."""
        return self._network.dag.to_networkx()

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The modelled columns, in the table's order."""
        return self._network.schema.names

    def __getitem__(self, node: Hashable) -> Node:
        """The node of this name."""
        network, index = self._network, self._network.index(node)
        return Node(network.nodes[index], network.ranges[:, network.own[index]])

    def __iter__(self) -> Iterator[Hashable]:
        """The node names, parents first."""
        return iter(self._network.dag.nodes)

    def __repr__(self) -> str:
        nodes = self._network.nodes
        lines = [f"  {node.describe()}" for node in nodes[:20]]
        lines += [f"  and {len(nodes) - 20} more"] * (len(nodes) > 20)
        edges = sum(map(len, self._network.dag.parents))
        return "\n".join([f"<Model of {len(nodes)} nodes and {edges} edges", *lines]) + ">"

    def _repr_html_(self) -> str:
        return model_html(self._network)

    def summary(self) -> pd.DataFrame:
        """One row per node: its type, bounds and parents, the rows used, and what was chosen.

        `gain` is the held-out log-likelihood per row above a linear Gaussian model, or above the
        levels' frequencies for a categorical node. `bandwidths` are in standard deviations of
        each parent; a large one means that the parent matters little, or only linearly.
        An exact relation has the type `formula`, its expression under `settings`, and no gain.

        >>> list(model.summary().index)
        ['x', 'y']
        """
        return summarise(self._network)

    @overload
    def logpdf(
        self,
        data: Table,
        *,
        by_node: Literal[False] = ...,
        n_jobs: int | None = ...,
        progress: bool | None = ...,
    ) -> Array: ...

    @overload
    def logpdf(
        self,
        data: Table,
        *,
        by_node: Literal[True],
        n_jobs: int | None = ...,
        progress: bool | None = ...,
    ) -> pd.DataFrame: ...

    def logpdf(
        self,
        data: Table,
        *,
        by_node: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Array | pd.DataFrame:
        """Each row's normalised log-density in the data's own units; probabilities if discrete.

        Missing cells are integrated out. With `by_node`, the result is a table of each node's
        term, which sum to the row's value. A Dask frame gives a lazy Dask series or frame.

        >>> model.logpdf(table, by_node=True).shape
        (300, 2)
        """
        if is_partitioned(data):
            return map_rows(partial(self._scores, by_node, None, False), data)
        scores = self._scores(by_node, n_jobs, progress, as_frame(data))
        return scores if by_node else scores.to_numpy(copy=True)

    def _scores(
        self, by_node: bool, n_jobs: int | None, progress: bool | None, frame: pd.DataFrame
    ) -> Any:
        terms = tables.logpdf(self._network, frame, n_jobs, progress)
        if by_node:
            return pd.DataFrame(terms, index=frame.index, columns=name_index(self))
        return pd.Series(terms.sum(axis=1), index=frame.index, name="logpdf")

    def _query(self, do: Do, given: Given, *options: Any) -> Query:
        network = open_to(intervene(self._network, do), given)
        return Query(network, parse_evidence(network, given), *options)

    def _cases(self, do: Do, given: Any) -> tuple[Network, Evidence, pd.Index | None]:
        """The index is that of a table of cases, if that is what is given."""
        network = open_to(intervene(self._network, do), given)
        if not is_table(given):
            return network, parse_evidence(network, given), None
        frame = as_frame(given)
        return network, table_evidence(network, frame), frame.index

    def sample(
        self,
        n: int,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Draw `n` rows with the table's columns and dtypes; by default, by ancestral HMC.

        The draws are checked against each node's own cdf, and a `SamplingWarning` says if they
        fail. `given` may also be a frame with one case in each row, where a blank cell or an
        absent column is unobserved. Each row then gets n draws, indexed by (row, draw).

        >>> model.sample(3, given=table[["y"]][:2], rng=0).index[-1] == (1, 2)
        True
        >>> round(model.sample(200, do={"x": 1}, rng=0)["y"].mean())
        2
        """
        check_count("n", n, 0)
        network, evidence, index = self._cases(do, given)
        query = Query(network, evidence, sampler, n_jobs, progress)
        index = None if index is None else tables.draw_index(index, n)
        return network.schema.decode(query.sample(n, np.random.default_rng(rng)), index)

    def sample_partitions(
        self,
        n: int,
        *,
        partition_rows: int = 250_000,
        do: Do = None,
        given: Given = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
    ) -> "dd.DataFrame":
        """`sample` as a lazy Dask frame, for more rows than fit in memory.

        Args:
            n: How many rows to draw.
            partition_rows: The most rows in one partition.

        Raises:
            ImportError: The extra `dask` is not installed.

        >>> lazy = model.sample_partitions(50, partition_rows=20, rng=0)
        >>> lazy.map_partitions(len).compute().tolist()
        [20, 20, 10]
        """
        check_count("n", n, 0)
        check_count("partition_rows", partition_rows, 1)
        check_mapping("given", given)
        draw = partial(self.sample, do=do, given=given, sampler=sampler, progress=False)
        return generate(draw, n, partition_rows, np.random.default_rng(rng))

    def sample_chains(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        do: Do = None,
        given: Given = None,
        sampler: Sampler | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "InferenceData":
        """Draws as ArviZ InferenceData, with what `kg.diagnose` needs to judge them.

        Each of the `chains` has `draws` draws. The rest is as in `sample`.

        >>> model.sample_chains(200, rng=0)["posterior"]["y"].shape
        (4, 200)
        """
        check_count("draws", draws, 1)
        check_count("chains", chains, 1)
        query, rng = self._query(do, given, sampler, n_jobs, progress), np.random.default_rng(rng)
        result = query.sample_chains(chains, draws, rng)
        idata = single_threaded(inference_data, query.network, result, query.node_sampler, rng)
        warn_of({name: [reason] for name, reason in diagnose(idata)["reason"].items() if reason})
        return idata

    def probability(
        self,
        event: Event,
        *,
        do: Do = None,
        given: Given = None,
        draws: int = DRAWS,
        rng: Seed = 0,
    ) -> Estimate:
        """The probability of an event, with its Monte Carlo error.

        Few discrete unknowns are summed over exactly. A rare event gets draws of its own, so that
        its error stays a small share of it. A `SamplingWarning` says if too few draws count.

        Args:
            event: A mapping like `given`, all of which must hold; or a function that takes a
                frame of draws and gives a boolean for each row, from that row alone.
            draws: About how many effective draws to use. Four times as many halve the error.

        Raises:
            DataError: The evidence is impossible, a level is unknown, or the event is a single
                value of a continuous column.

        >>> round(model.probability({"y": kg.Between(0, None)}, do={"x": 1}).value, 1)
        1.0
        >>> round(model.probability(lambda rows: rows["y"] > 2 * rows["x"]).value, 1)
        0.5
        """
        check_count("draws", draws, LEAST_DRAWS)
        network = open_to(intervene(self._network, do), given)
        arguments = (parse_evidence(network, given), draws, np.random.default_rng(rng))
        return single_threaded(probability, network, event, *arguments)

    def expectation(
        self,
        what: Quantity,
        *,
        do: Do = None,
        given: Given = None,
        draws: int = DRAWS,
        rng: Seed = 0,
    ) -> Estimate:
        """A mean, with its Monte Carlo error.

        Few discrete unknowns are summed over exactly. A `SamplingWarning` says if too few draws
        count, as when the tails are too heavy for a mean.

        Args:
            what: A column; or a function that takes a frame of draws and gives a number for each
                row, from that row alone.
            draws: About how many effective draws to use. Four times as many halve the error.

        Raises:
            DataError: The evidence is impossible, or `what` is not a finite number in every row.

        >>> round(model.expectation("x", given={"y": 2}).value)
        1
        """
        check_count("draws", draws, LEAST_DRAWS)
        network = open_to(intervene(self._network, do), given)
        arguments = (parse_evidence(network, given), draws, np.random.default_rng(rng))
        return single_threaded(expectation, network, what, *arguments)

    def marginal(
        self,
        column: Hashable,
        *,
        do: Do = None,
        given: Given | pd.DataFrame | ForeignFrame = None,
        draws: int | None = None,
        rng: Seed = 0,
        progress: bool | None = None,
    ) -> Distribution:
        """One column's distribution, with the rest summed out.

        It is exact where the unknowns are discrete and few, and otherwise rests on weighted
        draws. A `SamplingWarning` says if too few of them count.

        Args:
            column: The column's name.
            given: One case; or a frame with one in each row, where a blank cell or an absent
                column is unobserved. A case that gives `column` itself has all its mass there.
            draws: About how many effective draws a case gets: by default 20,000, or 250 for each
                row of a table.

        Returns:
            A `kg.Distribution` of length 1, or with one distribution for each row.

        Raises:
            DataError: The column is unknown, or the evidence is impossible.

        >>> model.marginal("x", given=pd.DataFrame({"y": [-2, 2]})).mean().round()
        array([-1.,  1.])
        """
        check_count("draws", DRAWS if draws is None else draws, 100)
        network, evidence, index = self._cases(do, given)
        arguments = (network, column, evidence, draws, np.random.default_rng(rng), progress)
        cases = np.arange(len(evidence), dtype=float)[:, None]
        return Distribution(single_threaded(marginal, *arguments), cases, index)

    def predictive(
        self,
        data: Table,
        draws: int = 500,
        *,
        chains: int = 4,
        rng: Seed = None,
        progress: bool | None = None,
    ) -> "InferenceData":
        """Each node drawn afresh at its observed parents, for ArviZ's predictive checks.

        Args:
            data: The observed rows, best ones that the fit has not seen.
            draws: How many copies of the table each of the `chains` holds. All are independent.

        Returns:
            InferenceData with `observed_data` and `posterior_predictive`, along a dimension `row`
            of positions in the table. A node leaves out the rows in which it or a parent is
            missing, and then has a dimension of its own, such as `y_row`.

        Raises:
            DataError: The table lacks a column, or there would be over 200 million values.

        >>> model.predictive(table, 10, rng=0)["posterior_predictive"]["y"].shape
        (4, 10, 300)
        """
        check_count("draws", draws, 1)
        check_count("chains", chains, 1)
        arguments = (as_frame(data), (chains, draws), np.random.default_rng(rng), progress)
        return single_threaded(predictive, self._network, *arguments)

    def intervene(self, do: Do) -> "Model":
        """The model under an intervention. One made with a bare function can only be sampled.

        >>> model.intervene({"x": 1}).sample(2, rng=0)["x"].tolist()
        [1.0, 1.0]
        """
        return Model(intervene(self._network, do))

    def replace(self, nodes: Nodes) -> "Model":
        """A new model with some nodes swapped or added.

        Args:
            nodes: Names and nodes, as in `kg.define`. Each brings its own parents.

        Raises:
            GraphError: A parent is unknown, or the edges form a cycle.
            DataError: As in `kg.define`.

        >>> model.replace({"gap": kg.Formula(lambda x, y: y - x)}).columns
        ('x', 'y', 'gap')
        """
        return Model(assemble(self._network, forms_of(nodes)))

    def refit(
        self,
        data: Table,
        nodes: Iterable[Hashable] | None = None,
        *,
        weights: PerRow = None,
        groups: PerRow = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Model":
        """A new model in which fitted nodes are tuned and fitted again, on other rows.

        Each keeps its parents, its `kg.KCEF` and any kind that was declared for it.

        Args:
            data: A table with these nodes and their parents.
            nodes: The names of the nodes; all fitted ones by default.
            weights: As in `kg.fit`.
            groups: As in `kg.fit`.

        Raises:
            GraphError: A name is not that of a fitted node, or the table lacks a column.
            DataError: A value is outside declared bounds, or no row has some level of a parent.

        >>> model.refit(table[:50], ["y"])["y"]
        <Node y | x: continuous, 50 rows>
        """
        roles = Roles(weights, groups)
        return Model(
            training.refit(self._network, data, nodes, roles, rng, n_jobs, progress).network
        )

    def bootstrap(
        self,
        data: Table,
        count: int,
        *,
        weights: PerRow = None,
        groups: PerRow = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> list["Model"]:
        """Refits under random weights. The spread of an answer over them is its uncertainty.

        Stated nodes stay as they are.

        Args:
            data: The table that the model was fitted to.
            count: How many models to return.
            weights: The weights that it was fitted with.
            groups: Its groups, each of which gets one random weight.

        Raises:
            DataError: The model has no fitted node, or the table cannot be used.

        >>> medians = [m["x"].given().median()[0] for m in model.bootstrap(table, 3)]
        >>> len(set(medians))
        3
        """
        check_count("count", count, 1)
        roles = Roles(weights, groups)
        return list(
            map(Model, training.bootstrap(self._network, data, count, roles, rng, n_jobs, progress))
        )

    def counterfactual(self, data: Table, do: Do, *, rng: Seed = None) -> pd.DataFrame:
        """What each row would have been under `do`, had every node kept its conditional rank.

        A value in `do` may also be one per row. Discrete values, missing cells and a random
        policy, which is drawn afresh, make the result random.

        Returns:
            The model's columns, with the index of `data`.

        Raises:
            DataError: A vector-valued node would change, since it has no rank.

        >>> round(model.counterfactual({"x": 0, "y": 0}, {"x": 1})["y"][0])
        2
        """
        arguments = (self._network, as_frame(data), do, np.random.default_rng(rng))
        return single_threaded(tables.counterfactual, *arguments)

    def impute(
        self, data: Table, *, rng: Seed = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """A copy of `data` in which each missing cell is drawn given the rest of its row.

        >>> model.impute({"x": [1.0], "y": [np.nan]}, rng=0)["y"].hasnans
        False
        """
        arguments = (self._network, as_frame(data), np.random.default_rng(rng), progress)
        return single_threaded(tables.impute, *arguments)

    def explain(self, data: Table) -> pd.DataFrame:
        """Which node makes each row unusual, in a table indexed by (row, node).

        Returns:
            `logpdf`; `tail_probability`, two-sided, or that of a level as rare; `surprise`, the
            nats by which `logpdf` is below its typical value, which also finds values between
            modes; and `extrapolating`, whether a parent lies outside the training range. Figures
            are NaN where the node or a parent is missing.

        >>> model.explain({"x": 0, "y": 9})["surprise"].idxmax()[1]
        'y'
        """
        frame = as_frame(data)
        return residuals.explain(self._network, tables.encode(self._network, frame), frame.index)

    def check(self, data: Table, *, rng: Seed = 0) -> pd.DataFrame:
        """Each node's calibration on held-out rows.

        Returns:
            The mean `log_likelihood`, the distance of the cdf values (PIT) from uniform with its
            p-value, and the coverage of central 50% and 90% intervals.

        >>> list(model.check(table).index)
        ['x', 'y']
        """
        matrix = tables.encode(self._network, as_frame(data))
        return residuals.check(self._network, matrix, np.random.default_rng(rng))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one pickle-free file that `kg.load` opens. It contains training rows.

        Functions are left out, and `kg.load` asks for those nodes.
        Raises `ModelFileError` if `path` cannot be written.

        >>> model.save("model.kcef")
        """
        from kcef_graph._storage.archive import save

        save(self._network, path)


def network_of(model: object) -> Network:
    """What a model holds, for the rest of the package."""
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a kg.Model, as from kg.fit or kg.load, not a {type(model).__name__}."
        )
    return model._network
