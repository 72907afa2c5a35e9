"""The commands, their options and their help. The work is in `actions`."""

from pathlib import Path
from typing import Any

import click

from kcef_graph import __version__
from kcef_graph._cli import options
from kcef_graph._cli.options import TABLE_SUFFIXES, Output, protect_inputs


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="%(prog)s %(version)s")
def program() -> None:
    """Fit a density model on a graph to a table, then sample, score and check it.

    Tables are CSV, TSV, Parquet or xlsx files. Start with `kcef-graph demo`.
    """


@program.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="kcef-demo",
    metavar="DIR",
    show_default=True,
    help="The folder for the results.",
)
@options.seed(0)
@options.progress
def demo(**arguments: Any) -> None:
    """Fit, sample and diagnose a built-in table.

    Writes the table, the model, a picture and the draws as netCDF.
    """
    from kcef_graph._cli import actions

    actions.demo(**arguments)


@program.command()
@click.argument("data")
@click.option(
    "-o", "--output", type=Output(), required=True, metavar="MODEL", help="The file to write."
)
@click.option(
    "--graph",
    default="full",
    metavar="KIND|FILE",
    show_default=True,
    help="full, markov, independent, joint, learn, or a file of edges, DOT or GraphML.",
)
@click.option(
    "--column",
    "declared",
    multiple=True,
    metavar="NAME=TYPE",
    help="Set a column's type: categorical, integer or continuous, with any bounds and point "
    "masses, as in rain=continuous,lower=0,atom=0. Repeatable.",
)
@click.option("--ignore", multiple=True, metavar="NAME", help="Leave a column out. Repeatable.")
@options.seed(0)
@options.jobs
@options.progress
def fit(**arguments: Any) -> None:
    """Fit a model to the table DATA, save it and print its summary."""
    protect_inputs(arguments["output"], arguments["data"], arguments["graph"])
    from kcef_graph._cli import actions

    actions.fit(**arguments)


@program.command()
@click.argument("model")
@click.option(
    "-n",
    "--rows",
    type=click.IntRange(min=0),
    default=1000,
    metavar="N",
    help="How many rows to draw (default: 1000).",
)
@click.option(
    "-o",
    "--output",
    type=Output((*TABLE_SUFFIXES, ".nc")),
    help="A .csv, .tsv or .parquet table, or .nc for ArviZ (default: CSV on standard output).",
)
@click.option(
    "--do",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a node, or change it as in dose*=1.2, dose+=5 or dose-=5. Repeatable.",
)
@click.option(
    "--given",
    multiple=True,
    metavar="NAME=VALUE",
    help="Condition on a value, or on a range as in age=30..40, age=65.. or age=..18. Repeatable.",
)
@click.option(
    "--sampler",
    type=click.Choice(["hmc", "inverse-cdf", "emcee"]),
    default="hmc",
    show_default=True,
)
@click.option(
    "--chains",
    type=click.IntRange(min=1),
    default=4,
    metavar="N",
    help="How many chains share the rows of a .nc file (default: 4).",
)
@options.seed(None)
@options.jobs
@options.progress
def sample(**arguments: Any) -> None:
    """Draw new rows from MODEL."""
    protect_inputs(arguments["output"], arguments["model"])
    from kcef_graph._cli import actions

    actions.sample(**arguments)


@program.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "-o",
    "--output",
    type=Output(TABLE_SUFFIXES),
    help="A .csv, .tsv or .parquet table (default: CSV on standard output).",
)
@click.option("--by-node", is_flag=True, help="Give each node's term instead of their sum.")
@options.jobs
@options.progress
def score(**arguments: Any) -> None:
    """Give the log-density of each row of DATA under MODEL."""
    protect_inputs(arguments["output"], arguments["model"], arguments["data"])
    from kcef_graph._cli import actions

    actions.score(**arguments)


@program.command()
@click.argument("model")
@click.argument("data")
@click.option("-o", "--output", type=Output(), required=True, help="The HTML file to write.")
@options.seed(0)
@options.jobs
@options.progress
def report(**arguments: Any) -> None:
    """Write one HTML page that checks MODEL against DATA.

    DATA is best made of rows that the model was not fitted to.
    """
    protect_inputs(arguments["output"], arguments["model"], arguments["data"])
    from kcef_graph._cli import actions

    actions.report(**arguments)
