"""The options that several commands share."""

from collections.abc import Callable
from typing import TypedDict

import click
from click.decorators import FC


class Work(TypedDict):
    """The values of `jobs` and `progress`, under the names that the library takes."""

    n_jobs: int | None
    progress: bool | None


def _jobs(context: click.Context, parameter: click.Parameter, value: int | None) -> int | None:
    if value == 0:
        raise click.BadParameter("Give a number of processes, or -1 for one per core.")
    return value


def seed(default: int | None) -> Callable[[FC], FC]:
    unset = "a new one each run" if default is None else default
    text = f"The random seed (default: {unset})."
    return click.option("--seed", type=click.IntRange(0), default=default, metavar="S", help=text)


def model_options(command: FC) -> FC:
    """--graph, --column and --ignore."""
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
    return click.option("--graph", default="full", metavar="GRAPH", help=graph)(command)


def row_options(command: FC) -> FC:
    """--weights, --groups and --na, which `assignments.roles` reads."""
    weights = "The column of weights. A weight of 3 counts as three copies of its row."
    groups = "The column that says which rows belong together, such as those of one patient."
    na = "A code that means missing, as in -999, or in one column only, as in age=99. Repeatable."
    click.option("--na", multiple=True, metavar="[NAME=]CODE", help=na)(command)
    click.option("--groups", metavar="NAME", help=groups)(command)
    return click.option("--weights", metavar="NAME", help=weights)(command)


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
