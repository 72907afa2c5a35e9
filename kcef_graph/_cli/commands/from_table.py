"""The commands that fit a model to a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import click
from click import echo, option

import kcef_graph as kg
from kcef_graph._cli.options import (
    RowOptions,
    Work,
    encoding,
    jobs,
    model_options,
    progress,
    row_options,
    seed,
)
from kcef_graph._cli.output import Output, emit, protect_inputs, table_output

if TYPE_CHECKING:
    import pandas as pd

_SUMMARY = ["type", "lower", "upper", "atoms", "seen_from", "seen_to", "rows", "gain", "parents"]
_DIAGNOSIS = ["ok", "cdf_pvalue", "r_hat", "ess", "acceptance_rate", "divergences", "reason"]
_FIGURES = ".4g"
_DEMO_ROWS = 1000
_DEMO_DRAWS = 500
_ROLE_COLUMNS = 4
"""Weights, counts, groups and the time may each have a column that is no node."""


@click.command()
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
    from kcef_graph._data.files import atomic, netcdf, writing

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
    writing.write_table(table, out / "demo.csv")
    model.save(out / "demo.kcef")
    echo(f"Wrote demo.png, demo.nc (draws), demo.csv and demo.kcef (model) in {out}.", err=True)


@click.command()
@click.argument("data")
@option("-o", "--output", type=Output(), required=True, metavar="MODEL", help="The file to write.")
@model_options
@row_options
@encoding
@seed(0)
@jobs
@progress
def fit(data: str, output: Path, graph: str, **options: Any) -> None:
    """Fit a model to the table DATA, save it and print its summary."""
    protect_inputs(output, data, graph)
    from kcef_graph._common.text import plain_table

    table, arguments = _training(data, graph, **options)
    model = kg.fit(table, graph, **arguments)
    model.save(output)
    echo(plain_table(model.summary()[_SUMMARY]))


@click.command()
@click.argument("data")
@option(
    "-n",
    "--rows",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many rows to make (default: as many as DATA has).",
)
@table_output
@model_options
@row_options
@encoding
@seed(0)
@jobs
@progress
def synthesize(
    data: str, rows: int | None, output: Path | None, graph: str, **options: Any
) -> None:
    """Make new rows that look like those of the table DATA.

    They keep its rounding, dates and blanks, and show no identifier and no value of one row alone.
    This is no guarantee of privacy.
    """
    protect_inputs(output, data, graph)
    table, arguments = _training(data, graph, **options)
    made = kg.synthesize(table, rows, graph, **arguments)
    if output is None or output.suffix.lower() != ".parquet":
        # Blanks turn a file's whole numbers into floats, which would be written as 33.0.
        for position in (k for k, dtype in enumerate(made.dtypes) if dtype == "float64"):
            made.isetitem(position, made.iloc[:, position].convert_dtypes())
    emit(made, output)


def _training(
    data: str,
    graph: str,
    *,
    column: tuple[str, ...],
    ignore: tuple[str, ...],
    time: str | None,
    encoding: str | None,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
    **said: Unpack[RowOptions],
) -> tuple["pd.DataFrame", dict[str, Any]]:
    """The table, and the arguments of `kg.fit` that the options stand for."""
    from kcef_graph._cli.assignments import column_name, kinds, label_names, roles
    from kcef_graph._data.dag import is_keyword
    from kcef_graph._data.files.reading import Reading
    from kcef_graph._data.files.tables import read_table
    from kcef_graph._data.roles import Roles

    companions = len(said["events"] + said["entry"] + said["exposure"])
    spare = len(ignore) + _ROLE_COLUMNS + companions if is_keyword(graph) else None
    labels = dict.fromkeys(label_names(column), ())
    table = read_table(data, Reading(encoding, labels=labels, spare=spare, numbered=True))
    ignored = [column_name("--ignore", text, list(table)) for text in ignore]
    rows = roles(said, list(table))
    needed = Roles(**rows).named(table.columns)
    if time is not None:
        rows["time"] = column_name("--time", time, list(table))
        needed.append(rows["time"])
    table = table.loc[:, [name not in ignored or name in needed for name in table]]
    rows["na_values"] = {k: v for k, v in (rows["na_values"] or {}).items() if k in table}
    work = {"rng": seed, "n_jobs": n_jobs, "progress": progress}
    return table, {"columns": kinds(column, list(table)), "encoding": encoding, **rows, **work}


@click.command()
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
@option("--horizon", metavar="T", help="Compare the probability that the outcome passes this.")
@option(
    "--scale",
    type=click.Choice(["difference", "ratio", "odds"]),
    default="difference",
    show_default=True,
)
@option("--by", metavar="NAME", help="Give the effect at each level of this column too.")
@option(
    "--column",
    multiple=True,
    metavar="NAME=TYPE",
    help="Set a column's type, as in `fit`. Repeatable.",
)
@option("--doses", is_flag=True, help="The treatment is a dose: print the mean outcome along it.")
@row_options
@encoding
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
    horizon: str | None,
    scale: Literal["difference", "ratio", "odds"],
    by: str | None,
    column: tuple[str, ...],
    doses: bool,
    encoding: str | None,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
    **said: Unpack[RowOptions],
) -> None:
    """Estimate the effect of a treatment on an outcome in the table DATA, with a 95% interval."""
    from kcef_graph._cli.assignments import kinds, label_names, roles
    from kcef_graph._common.text import plain_table, visible
    from kcef_graph._data.files.reading import Reading
    from kcef_graph._data.files.tables import read_table
    from kcef_graph._data.roles import Roles

    labels = dict.fromkeys(label_names(column), ())
    table = read_table(data, Reading(encoding, labels=labels, numbered=True))
    rows = roles(said, list(table))
    table = Roles(**rows).blanked(table)
    del rows["na_values"]
    if rows.pop("entry"):
        raise click.UsageError(
            "An effect cannot allow for delayed entry. Use fit, and sample --do."
        )
    if sum(map(bool, (quantile or level, horizon, rows["exposure"]))) > 1:
        raise click.UsageError("Give only one of --horizon, --exposure, and --quantile or --level.")
    study = table, graph, treatment, outcome
    shared: dict[str, Any] = {"level": level, "horizon": horizon, **rows, "rng": seed}
    shared["columns"] = kinds(column, list(table))
    work = Work(n_jobs=n_jobs, progress=progress)
    if doses:
        if values or quantile or by or among != "all" or scale != "difference":
            raise click.UsageError(
                "--doses gives means for everyone. Drop --values, --among, --quantile, --scale "
                "and --by."
            )
        curve = kg.dose_response(*study, **shared, **work)
        curve = curve.set_index(curve["dose"].map("{:.4g}".format)).drop(columns="dose")
        echo(plain_table(curve, _FIGURES))
        return
    shared |= {"values": values, "among": among, "quantile": quantile, "scale": scale, "by": by}
    found = kg.effect(*study, **shared, **work)
    echo(f"effect          {found.value:.4g}\nstandard error  {found.error:.3g}")
    echo("95% interval    {:.4g} to {:.4g}".format(*found.interval()))
    echo(f"adjusted for    {', '.join(map(visible, found.adjusted_for)) or 'nothing'}")
    echo(f"overlap         {found.overlap:.1%} of rows")
    echo(f"\nThis is {visible(found.description, 400)}.\n\n{plain_table(found.arms, _FIGURES)}")
    if found.by is not None:
        echo(f"\n{plain_table(found.by, _FIGURES)}")
