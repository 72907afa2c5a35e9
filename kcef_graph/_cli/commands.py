"""The commands. Each imports what it needs when it runs, so that help is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import click
from click import echo, option

import kcef_graph as kg
from kcef_graph._cli.options import (
    TABLES,
    Output,
    Work,
    jobs,
    model_options,
    progress,
    protect_inputs,
    row_options,
    seed,
)

if TYPE_CHECKING:
    import pandas as pd

_SAMPLERS = {"hmc": "HMC", "inverse-cdf": "InverseCDF", "emcee": "Emcee"}
_SUMMARY = ["type", "lower", "upper", "atoms", "rows", "gain", "parents"]
_DIAGNOSIS = ["ok", "cdf_pvalue", "r_hat", "ess", "acceptance_rate", "divergences", "reason"]
_DEMO_ROWS, _DEMO_DRAWS = 1000, 500


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(kg.__version__, message="%(prog)s %(version)s")
def program() -> None:
    """Fit a density model on a graph to a table, then sample, score and check it.

    Tables are CSV, TSV, xlsx, Parquet, Stata or SAS files. Start with `kcef-graph demo`.
    """


@program.command()
@option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="kcef-demo",
    metavar="DIR",
    help="The folder for the results (default: kcef-demo).",
)
@seed(0)
@progress
def demo(out: Path, seed: int, progress: bool | None) -> None:
    """Fit, sample and diagnose a built-in table.

    Writes the table, the model, a picture and the draws as netCDF.
    """
    import numpy as np

    from kcef_graph._cli.demo import EDGES, make_table, picture
    from kcef_graph._common.text import plain_table
    from kcef_graph._data.files import atomic, netcdf, tables

    out, rng = out.expanduser(), np.random.default_rng(seed)
    out.mkdir(parents=True, exist_ok=True)
    table = make_table(_DEMO_ROWS, rng)
    echo(f"Fitting drive -> state -> signal to {len(table):,} generated rows.", err=True)
    model = kg.fit(table, EDGES, rng=rng, progress=progress)
    echo(plain_table(model.summary()[_SUMMARY]) + "\n")
    echo(f"Drawing 4 chains of {_DEMO_DRAWS} rows by ancestral HMC.", err=True)
    draws = model.sample_chains(_DEMO_DRAWS, chains=4, rng=rng, progress=progress)
    echo(plain_table(kg.diagnose(draws)[_DIAGNOSIS]) + "\n")
    with atomic.atomic_path(out / "demo.png") as temporary:
        picture(model, table, draws).savefig(temporary, dpi=110)
    netcdf.write_netcdf(draws, out / "demo.nc")
    tables.write_table(table, out / "demo.csv")
    model.save(out / "demo.kcef")
    echo(f"Wrote demo.png, demo.nc (draws), demo.csv and demo.kcef (model) in {out}.", err=True)


@program.command()
@click.argument("data")
@option("-o", "--output", type=Output(), required=True, metavar="MODEL", help="The file to write.")
@model_options
@row_options
@seed(0)
@jobs
@progress
def fit(
    data: str,
    output: Path,
    graph: str,
    column: tuple[str, ...],
    ignore: tuple[str, ...],
    weights: str | None,
    groups: str | None,
    na: tuple[str, ...],
    seed: int,
    **work: Unpack[Work],
) -> None:
    """Fit a model to the table DATA, save it and print its summary."""
    protect_inputs(output, data, graph)
    from kcef_graph._common.text import plain_table

    table, options = _training(data, graph, column, ignore, weights, groups, na)
    model = kg.fit(table, graph, **options, rng=seed, **work)
    model.save(output)
    echo(plain_table(model.summary()[_SUMMARY]))


@program.command()
@click.argument("data")
@option(
    "-n",
    "--rows",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many rows to make (default: as many as DATA has).",
)
@option(
    "-o",
    "--output",
    type=Output(*TABLES),
    help="A .csv, .tsv or .parquet table (default: CSV on standard output).",
)
@model_options
@row_options
@seed(0)
@jobs
@progress
def synthesize(
    data: str,
    rows: int | None,
    output: Path | None,
    graph: str,
    column: tuple[str, ...],
    ignore: tuple[str, ...],
    weights: str | None,
    groups: str | None,
    na: tuple[str, ...],
    seed: int,
    **work: Unpack[Work],
) -> None:
    """Make new rows that look like those of the table DATA.

    They keep its rounding, range, dates and blanks. This is no guarantee of privacy.
    """
    protect_inputs(output, data, graph)
    table, options = _training(data, graph, column, ignore, weights, groups, na)
    made = kg.synthesize(table, rows, graph, **options, rng=seed, **work)
    if output is None or output.suffix.lower() != ".parquet":
        # Blanks turn a file's whole numbers into floats, which would be written as 33.0.
        for position in (k for k, dtype in enumerate(made.dtypes) if dtype == "float64"):
            made.isetitem(position, made.iloc[:, position].convert_dtypes())
    _emit(made, output)


def _training(
    data: str,
    graph: str,
    column: tuple[str, ...],
    ignore: tuple[str, ...],
    weights: str | None,
    groups: str | None,
    na: tuple[str, ...],
) -> tuple["pd.DataFrame", dict[str, Any]]:
    """The table, and the arguments of `kg.fit` that the options stand for."""
    from kcef_graph._cli.assignments import column_name, kinds, roles
    from kcef_graph._data.dag import is_keyword
    from kcef_graph._data.files import tables

    # Two more columns may give weights and groups.
    spare = len(ignore) + 2 if is_keyword(graph) else None
    table = tables.read_table(data, numbered=True, spare=spare)
    ignored = [column_name("--ignore", text, list(table)) for text in ignore]
    rows = roles(weights, groups, na, list(table))
    needed = {rows["weights"], rows["groups"]}
    table = table.loc[:, [name not in ignored or name in needed for name in table]]
    rows["na_values"] = {k: v for k, v in (rows["na_values"] or {}).items() if k in table}
    return table, {"columns": kinds(column, list(table)), **rows}


@program.command()
@click.argument("data")
@option("--graph", required=True, metavar="GRAPH", help="What causes what, as in `fit`.")
@option("--treatment", required=True, metavar="NAME")
@option("--outcome", required=True, metavar="NAME")
@option("--values", nargs=2, metavar="CONTROL TREATED", help="The two levels to compare.")
@option("--among", type=click.Choice(["all", "treated"]), default="all", show_default=True)
@option(
    "--quantile",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="Q",
    help="Compare this quantile of the outcome, and not its mean.",
)
@option("--level", metavar="LABEL", help="Compare the probability of this level of the outcome.")
@option("--doses", is_flag=True, help="The treatment is a dose: print the mean outcome along it.")
@row_options
@seed(0)
@jobs
@progress
def effect(
    data: str,
    graph: str,
    treatment: str,
    outcome: str,
    values: tuple[str, str] | None,
    among: Literal["all", "treated"],
    quantile: float | None,
    level: str | None,
    doses: bool,
    weights: str | None,
    groups: str | None,
    na: tuple[str, ...],
    seed: int,
    **work: Unpack[Work],
) -> None:
    """Estimate the effect of a treatment on an outcome in the table DATA, with a 95% interval."""
    from kcef_graph._cli.assignments import roles
    from kcef_graph._common.text import plain_table, visible
    from kcef_graph._data.files import tables
    from kcef_graph._data.roles import Roles

    table = tables.read_table(data, numbered=True)
    study = (
        Roles(**roles(weights, groups, na, list(table))).blanked(table),
        graph,
        treatment,
        outcome,
    )
    if doses:
        if values or quantile or among != "all":
            raise click.UsageError(
                "--doses gives means for everyone. Drop --values, --among and --quantile."
            )
        curve = kg.dose_response(
            *study, level=level, weights=weights, groups=groups, rng=seed, **work
        )
        echo(plain_table(curve.set_index(curve["dose"].map("{:.4g}".format)).drop(columns="dose")))
        return
    found = kg.effect(
        *study,
        values=values,
        among=among,
        quantile=quantile,
        level=level,
        weights=weights,
        groups=groups,
        rng=seed,
        **work,
    )
    echo(f"effect          {found.value:.4g}\nstandard error  {found.error:.3g}")
    echo("95% interval    {:.4g} to {:.4g}".format(*found.interval()))
    echo(f"adjusted for    {', '.join(map(visible, found.adjusted_for)) or 'nothing'}")
    echo(f"overlap         {found.overlap:.1%} of rows")


@program.command()
@click.argument("model")
@option(
    "-n",
    "--rows",
    type=click.IntRange(min=0),
    default=1000,
    metavar="N",
    help="How many rows to draw (default: 1000).",
)
@option(
    "-o",
    "--output",
    type=Output(*TABLES, ".nc"),
    help="A .csv, .tsv or .parquet table, or .nc for ArviZ (default: CSV on standard output).",
)
@option(
    "--do",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a node, or change it as in dose*=1.2, dose+=5 or dose-=5. Repeatable.",
)
@option(
    "--given",
    multiple=True,
    metavar="NAME=VALUE",
    help="Condition on a value, or on a range as in age=30..40, age=65.. or age=..18. Repeatable.",
)
@option("--sampler", type=click.Choice(list(_SAMPLERS)), default="hmc", show_default=True)
@option(
    "--chains",
    type=click.IntRange(min=1),
    default=4,
    metavar="N",
    help="How many chains share the rows of a .nc file (default: 4).",
)
@seed(None)
@jobs
@progress
def sample(
    model: str,
    rows: int,
    output: Path | None,
    do: tuple[str, ...],
    given: tuple[str, ...],
    sampler: str,
    chains: int,
    seed: int | None,
    **work: Unpack[Work],
) -> None:
    """Draw new rows from MODEL."""
    protect_inputs(output, model)
    from kcef_graph._cli.assignments import evidence, interventions

    fitted, method = kg.load(model), getattr(kg, _SAMPLERS[sampler])()
    query = {"do": interventions(do, fitted), "given": evidence(given, fitted)}
    if output is None or output.suffix.lower() != ".nc":
        return _emit(fitted.sample(rows, **query, sampler=method, rng=seed, **work), output)
    if rows == 0:
        raise click.UsageError("A .nc file needs draws. Give a positive -n.")
    from kcef_graph._data.files.netcdf import write_netcdf

    each = -(-rows // chains)
    draws = fitted.sample_chains(each, chains=chains, **query, sampler=method, rng=seed, **work)
    write_netcdf(draws, output)


@program.command()
@click.argument("model")
@click.argument("data")
@option(
    "-o",
    "--output",
    type=Output(*TABLES),
    help="A .csv, .tsv or .parquet table (default: CSV on standard output).",
)
@option("--by-node", is_flag=True, help="Give each node's term instead of their sum.")
@jobs
@progress
def score(model: str, data: str, output: Path | None, by_node: bool, **work: Unpack[Work]) -> None:
    """Give the log-density of each row of DATA under MODEL."""
    protect_inputs(output, model, data)
    from kcef_graph._data.files.tables import read_table

    terms = kg.load(model).logpdf(read_table(data, numbered=True), by_node=True, **work)
    totals = terms.sum(axis=1, skipna=False)
    _emit(terms if by_node else totals.to_frame("logpdf"), output)
    echo(f"Mean log-density of {len(totals):,} rows: {totals.mean():.4f}", err=True)


@program.command()
@click.argument("model")
@click.argument("data")
@option(
    "-o",
    "--output",
    type=Output(*TABLES),
    help="A .csv, .tsv or .parquet table (default: CSV on standard output).",
)
@seed(None)
@progress
def impute(
    model: str, data: str, output: Path | None, seed: int | None, progress: bool | None
) -> None:
    """Fill each missing cell of DATA with a draw from MODEL.

    Each is drawn given the rest of its row. Run it with several seeds for multiple imputation.
    """
    protect_inputs(output, model, data)
    from kcef_graph._data.files.tables import read_table
    from kcef_graph._data.names import listing

    fitted, table = kg.load(model), read_table(data, numbered=True)
    filled = fitted.impute(table, rng=seed, progress=progress)
    for name in (name for name in filled if filled[name].dtype.kind == "f"):
        # Gaps made floats of these whole numbers.
        if table[name].hasnans and ((filled[name] % 1 == 0) & (filled[name].abs() < 2**53)).all():
            filled[name] = filled[name].astype("int64")
    _emit(filled, output)
    gaps = filled.isna().sum()
    echo(
        f"Filled {table.isna().sum().sum() - gaps.sum():,} cells in {len(table):,} rows.", err=True
    )
    if gaps.any():
        echo(f"The model lacks {listing(gaps.index[gaps > 0])}, whose gaps remain.", err=True)


@program.command()
@click.argument("model")
@click.argument("data")
@option("-o", "--output", type=Output(), required=True, help="The HTML file to write.")
@seed(0)
@jobs
@progress
def report(model: str, data: str, output: Path, seed: int, **work: Unpack[Work]) -> None:
    """Write one HTML page that checks MODEL against DATA.

    DATA is best made of rows that the model was not fitted to.
    """
    protect_inputs(output, model, data)
    import numpy as np

    from kcef_graph._cli.report import render
    from kcef_graph._data.files import atomic, tables

    fitted, table = kg.load(model), tables.read_table(data, numbered=True)
    names = Path(model).name, Path(data).name
    page = render(fitted, table, names, np.random.default_rng(seed), **work)
    with atomic.atomic_path(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    echo(f"Wrote {output}.", err=True)


def _emit(table: "pd.DataFrame", output: Path | None) -> None:
    from kcef_graph._data.files.tables import write_table

    write_table(table, output or sys.stdout)
    sys.stdout.flush()
