"""The commands that use a saved model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click
from click import echo, option

import kcef_graph as kg
from kcef_graph._cli.options import Work, encoding, jobs, progress, seed
from kcef_graph._cli.output import TABLES, Output, emit, protect_inputs, table_output

if TYPE_CHECKING:
    from kcef_graph._data.files.tables import Sheet

_SAMPLERS = {"hmc": "HMC", "inverse-cdf": "InverseCDF", "emcee": "Emcee"}


def _sheet(model: "kg.Model", path: str, encoding: str | None) -> "Sheet":
    from kcef_graph._data.files.tables import read_sheet
    from kcef_graph._data.reading import model_reading
    from kcef_graph._model.model import columns_in, roles_of

    reading = model_reading(columns_in(model), roles_of(model), encoding)
    return read_sheet(path, replace(reading, numbered=True))


@click.command()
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
        return emit(fitted.sample(rows, **query, sampler=method, rng=seed, **work), output)
    if rows == 0:
        raise click.UsageError("A .nc file needs draws. Give a positive -n.")
    from kcef_graph._data.files.netcdf import write_netcdf

    each = -(-rows // chains)
    draws = fitted.sample_chains(each, chains=chains, **query, sampler=method, rng=seed, **work)
    write_netcdf(draws, output)


@click.command()
@click.argument("model")
@click.argument("history", required=False)
@option("--steps", type=click.IntRange(min=1), required=True, metavar="N", help="A path's rows.")
@option(
    "--draws",
    type=click.IntRange(min=1),
    default=1000,
    metavar="N",
    help="How many paths each group gets (default: 1000).",
)
@table_output
@option(
    "--do",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a node at every step, or change it as in dose*=1.2 or dose+=5. Repeatable.",
)
@option("--given", metavar="FILE", help="A table of future values that are known, with their time.")
@encoding
@seed(None)
@jobs
@progress
def forecast(
    model: str,
    history: str | None,
    steps: int,
    draws: int,
    output: Path | None,
    do: tuple[str, ...],
    given: str | None,
    encoding: str | None,
    seed: int | None,
    **work: Unpack[Work],
) -> None:
    """Draw paths that go on from the table HISTORY, under a MODEL that was fitted with --time.

    Without HISTORY, they are those of a new group from its start.
    """
    protect_inputs(output, *filter(None, (model, history, given)))
    from kcef_graph._cli.assignments import interventions

    fitted = kg.load(model)
    past, known = (
        None if path is None else _sheet(fitted, path, encoding).values for path in (history, given)
    )
    query: dict[str, Any] = {"do": interventions(do, fitted), "given": known, "rng": seed}
    paths = fitted.forecast(past, steps, draws, **query, **work)
    repeated = [name for name in paths.index.names if name in paths.columns]
    emit(paths.droplevel(repeated).reset_index(), output)


@click.command()
@click.argument("model")
@click.argument("data")
@table_output
@option("--by-node", is_flag=True, help="Give each node's term instead of their sum.")
@encoding
@jobs
@progress
def score(
    model: str,
    data: str,
    output: Path | None,
    by_node: bool,
    encoding: str | None,
    **work: Unpack[Work],
) -> None:
    """Give the log-density of each row of DATA under MODEL."""
    protect_inputs(output, model, data)
    fitted = kg.load(model)
    terms = fitted.logpdf(_sheet(fitted, data, encoding).values, by_node=True, **work)
    totals = terms.sum(axis=1, skipna=False)
    emit(terms if by_node else totals.to_frame("logpdf"), output)
    echo(f"Mean log-density of {len(totals):,} rows: {totals.mean():.4f}", err=True)


@click.command()
@click.argument("model")
@click.argument("data")
@table_output
@option(
    "--effort",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Give each row at least this multiple of the least work.",
)
@encoding
@seed(None)
@progress
def impute(
    model: str,
    data: str,
    output: Path | None,
    effort: int,
    encoding: str | None,
    seed: int | None,
    progress: bool | None,
) -> None:
    """Fill each missing cell of DATA with a draw from MODEL.

    Each is drawn given the rest of its row. Another seed gives other draws.
    """
    protect_inputs(output, model, data)
    from kcef_graph._cli.filling import as_written, filled_cells
    from kcef_graph._data.names import listing

    fitted = kg.load(model)
    sheet = _sheet(fitted, data, encoding)
    table = sheet.values
    filled = fitted.impute(table, effort=effort, rng=seed, progress=progress)
    values, verbatim = as_written(sheet, filled)
    emit(values, output, verbatim)
    gaps = filled.isna().sum()
    echo(f"Filled {filled_cells(fitted, table):,} cells in {len(table):,} rows.", err=True)
    if gaps.any():
        echo(f"The model lacks {listing(gaps.index[gaps > 0])}, whose gaps remain.", err=True)


@click.command()
@click.argument("model")
@click.argument("data")
@option("-o", "--output", type=Output(), required=True, help="The HTML file to write.")
@encoding
@seed(0)
@jobs
@progress
def report(
    model: str, data: str, output: Path, encoding: str | None, seed: int, **work: Unpack[Work]
) -> None:
    """Write one HTML page that checks MODEL against DATA.

    DATA is best made of rows that the model was not fitted to.
    """
    protect_inputs(output, model, data)
    import numpy as np

    from kcef_graph._cli.report import render
    from kcef_graph._data.files import atomic

    fitted = kg.load(model)
    table = _sheet(fitted, data, encoding).values
    names = Path(model).name, Path(data).name
    page = render(fitted, table, names, np.random.default_rng(seed), **work)
    with atomic.atomic_path(output) as temporary:
        temporary.write_text(page, encoding="utf-8")
    echo(f"Wrote {output}.", err=True)
