"""The options that several commands share."""

from collections.abc import Callable
from typing import TypedDict

import click
from click.decorators import FC


class Work(TypedDict):
    """The values of `jobs` and `progress`, under the names that the library takes."""

    n_jobs: int | None
    progress: bool | None


class RowOptions(TypedDict):
    """The values of `row_options`."""

    weights: str | None
    counts: str | None
    groups: str | None
    events: tuple[str, ...]
    entry: tuple[str, ...]
    exposure: tuple[str, ...]
    no_counts: bool
    no_groups: bool
    na: tuple[str, ...]


def _jobs(context: click.Context, parameter: click.Parameter, value: int | None) -> int | None:
    if value == 0:
        raise click.BadParameter("Give a number of processes, or -1 for one per core.")
    return value


def seed(default: int | None) -> Callable[[FC], FC]:
    unset = "a new one each run" if default is None else default
    text = f"The random seed (default: {unset})."
    return click.option("--seed", type=click.IntRange(0), default=default, metavar="S", help=text)


def model_options(command: FC) -> FC:
    """--graph, --time, --column and --ignore."""
    graph = (
        "full (default), markov, independent, joint, learn, edges such as 'a -> b; a -> c', "
        "or a graph file."
    )
    column = (
        "Set a column's type: categorical, time, integer or continuous, with any bounds and "
        "point masses, as in rain=continuous,lower=0,atom=0. Repeatable."
    )
    ignore = "Leave a column out. Repeatable."
    click.option("--ignore", multiple=True, metavar="NAME", help=ignore)(command)
    click.option("--column", multiple=True, metavar="NAME=TYPE", help=column)(command)
    time = "The column that orders the rows. Edges may then start from lags, as in 'a[-1] -> b'."
    click.option("--time", metavar="NAME", help=time)(command)
    return click.option("--graph", default="full", metavar="GRAPH", help=graph)(command)


def row_options(command: FC) -> FC:
    """The options on how rows were collected, which `assignments.roles` reads."""
    weights = "The column of sampling weights, of which only the ratios matter."
    counts = "The column that says how many independent rows each row stands for."
    single = "Say that each row is one sampled row, where the weights could be counts."
    groups = (
        "The column that says which rows belong together, such as those of one patient "
        "(default: any identifier that repeats)."
    )
    independent = "Take the rows as independent, even if an identifier repeats."
    na = "A code that means missing, as in -999, or in one column only, as in age=99. Repeatable."
    click.option("--na", multiple=True, metavar="[NAME=]CODE", help=na)(command)
    events = (
        "The column that says whether a time ended in an event, as in time=died. Name any code but "
        "true or 1, as in time=status:2 or time=status:1,2. Repeatable."
    )
    entry = "The value that a column had to pass to be in the table, as in age=age_in. Repeatable."
    exposure = "The column that a count's mean is proportional to, as in claims=years. Repeatable."
    click.option("--exposure", multiple=True, metavar="COUNT=NAME", help=exposure)(command)
    click.option("--entry", multiple=True, metavar="TIME=NAME", help=entry)(command)
    click.option("--events", multiple=True, metavar="TIME=NAME[:CODES]", help=events)(command)
    click.option("--no-groups", is_flag=True, help=independent)(command)
    click.option("--groups", metavar="NAME", help=groups)(command)
    click.option("--no-counts", is_flag=True, help=single)(command)
    click.option("--counts", metavar="NAME", help=counts)(command)
    return click.option("--weights", metavar="NAME", help=weights)(command)


encoding = click.option(
    "--encoding",
    metavar="NAME",
    help="The encoding of a text table, such as cp1250 (default: guessed).",
)
jobs = click.option(
    "-j",
    "--jobs",
    "n_jobs",
    type=int,
    callback=_jobs,
    metavar="N",
    help="Processes to use, or -1 for one per core. It never changes the result.",
)
progress = click.option(
    "--progress/--no-progress",
    default=None,
    help="Show bars on standard error (default: only on a terminal).",
)
