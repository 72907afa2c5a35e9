"""The commands. Each imports what it needs when it runs, so that help is quick."""

import click

import kcef_graph as kg
from kcef_graph._cli.commands.from_model import forecast, impute, report, sample, score
from kcef_graph._cli.commands.from_table import demo, effect, fit, synthesize


@click.group(
    commands=[demo, fit, synthesize, effect, sample, forecast, score, impute, report],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(kg.__version__, message="%(prog)s %(version)s")
def program() -> None:
    """Fit a density model on a graph to a table, then sample, score and check it.

    Tables are CSV, TSV, xlsx, Parquet, Stata or SAS files. Start with `kcef-graph demo`.
    """
