"""What each command does."""

import sys
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import kcef_graph as kg
from kcef_graph._cli import assignments
from kcef_graph._common.text import plain_table
from kcef_graph._data.dag import KEYWORDS
from kcef_graph._data.files.atomic import atomic_path
from kcef_graph._data.files.graphs import read_graph
from kcef_graph._data.files.netcdf import write_netcdf
from kcef_graph._data.files.tables import read_table, write_table
from kcef_graph._sampling.samplers import Sampler

_SAMPLERS: dict[str, Sampler] = {
    "hmc": kg.HMC(),
    "inverse-cdf": kg.InverseCDF(),
    "emcee": kg.Emcee(),
}
_SUMMARY = ["type", "lower", "upper", "atoms", "rows", "gain", "parents"]
_DIAGNOSIS = ["ok", "cdf_pvalue", "r_hat", "ess", "acceptance_rate", "divergences", "reason"]
_DEMO_ROWS, _DEMO_DRAWS = 1000, 500


def _note(message: str) -> None:
    click.echo(message, err=True)


def _emit(table: pd.DataFrame, output: Path | None) -> None:
    write_table(table, sys.stdout if output is None else output)
    sys.stdout.flush()


def _graph(text: str, names: Sequence[Hashable]) -> Any:
    if text in KEYWORDS:
        return text
    if not Path(text).expanduser().exists():
        raise kg.GraphError(f"--graph {text!r} is neither a file nor one of {', '.join(KEYWORDS)}.")
    return read_graph(text, names)


def demo(out: Path, seed: int, progress: bool | None) -> None:
    from kcef_graph._cli import demo as _demo

    out, rng = out.expanduser(), np.random.default_rng(seed)
    out.mkdir(parents=True, exist_ok=True)
    table = _demo.make_table(_DEMO_ROWS, rng)
    _note(f"Fitting drive -> state -> signal to {len(table):,} generated rows.")
    model = kg.fit(table, _demo.EDGES, rng=rng, progress=progress)
    click.echo(plain_table(model.summary()[_SUMMARY]) + "\n")
    _note(f"Drawing 4 chains of {_DEMO_DRAWS} rows by ancestral HMC.")
    idata = model.sample_chains(_DEMO_DRAWS, chains=4, rng=rng, progress=progress)
    click.echo(plain_table(kg.diagnose(idata)[_DIAGNOSIS]) + "\n")
    with atomic_path(out / "demo.png") as temporary:
        _demo.picture(model, table, idata).savefig(temporary, dpi=110)
    write_netcdf(idata, out / "demo.nc")
    write_table(table, out / "demo.csv")
    model.save(out / "demo.kcef")
    _note(f"Wrote demo.png, demo.nc (the draws), demo.csv and demo.kcef (the model) in {out}.")


def fit(
    data: str,
    output: Path,
    graph: str,
    declared: Sequence[str],
    ignore: Sequence[str],
    seed: int,
    jobs: int | None,
    progress: bool | None,
) -> None:
    table = read_table(data, numbered=True)
    names = list(table.columns)
    ignored = [assignments.column_name("--ignore", text, names) for text in ignore]
    table = table.iloc[:, [k for k, name in enumerate(names) if name not in ignored]]
    names = list(table.columns)
    dag, columns = _graph(graph, names), assignments.kinds(declared, names)
    model = kg.fit(table, dag, columns=columns, rng=seed, n_jobs=jobs, progress=progress)
    model.save(output)
    click.echo(plain_table(model.summary()[_SUMMARY]))


def sample(
    model: str,
    rows: int,
    output: Path | None,
    do: Sequence[str],
    given: Sequence[str],
    sampler: str,
    chains: int,
    seed: int | None,
    jobs: int | None,
    progress: bool | None,
) -> None:
    fitted = kg.load(model)
    query: dict[str, Any] = {
        "do": assignments.interventions(do, fitted),
        "given": assignments.evidence(given, fitted),
        "sampler": _SAMPLERS[sampler],
        "rng": seed,
        "n_jobs": jobs,
        "progress": progress,
    }
    if output is None or output.suffix.lower() != ".nc":
        _emit(fitted.sample(rows, **query), output)
    elif rows == 0:
        raise click.UsageError("A .nc file needs draws. Give a positive -n.")
    else:
        write_netcdf(fitted.sample_chains(-(-rows // chains), chains=chains, **query), output)


def score(
    model: str,
    data: str,
    output: Path | None,
    by_node: bool,
    jobs: int | None,
    progress: bool | None,
) -> None:
    terms = kg.load(model).logpdf(
        read_table(data, numbered=True), by_node=True, n_jobs=jobs, progress=progress
    )
    totals = terms.sum(axis=1, skipna=False)
    _emit(terms if by_node else totals.to_frame("logpdf"), output)
    _note(f"Mean log-density of {len(totals):,} rows: {totals.mean():.4f}")


def report(
    model: str, data: str, output: Path, seed: int, jobs: int | None, progress: bool | None
) -> None:
    from kcef_graph._cli.report import render

    fitted, table, names = (
        kg.load(model),
        read_table(data, numbered=True),
        (Path(model).name, Path(data).name),
    )
    page = render(fitted, table, names, np.random.default_rng(seed), jobs, progress)
    with atomic_path(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    _note(f"Wrote {output}.")
