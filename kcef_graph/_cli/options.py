"""The options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import click
from click.decorators import FC

TABLES = (".csv", ".tsv", ".parquet")


class Work(TypedDict):
    """The values of `jobs` and `progress`, under the names that the library takes."""

    n_jobs: int | None
    progress: bool | None


class Output(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    """A file to write, checked now so that a mistake does not surface after a long run."""

    name = "file"

    def __init__(self, *suffixes: str) -> None:
        self._suffixes = suffixes

    def convert(self, value: str, *_: object, **__: object) -> Path | None:
        path = Path(os.path.expanduser(value))
        if value == "-" and self._suffixes:
            return None
        if value == "-" or value.endswith(("/", os.sep)) or path.is_dir():
            self.fail(f"{value!r} is a directory or a stream. Give a file name.")
        if self._suffixes and path.suffix.lower() not in self._suffixes:
            self.fail(f"End {value!r} with one of {', '.join(self._suffixes)}.")
        if not path.parent.is_dir():
            self.fail(f"The folder {str(path.parent)!r} does not exist.")
        if not os.access(place := path if path.exists() else path.parent, os.W_OK):
            self.fail(f"{str(place)!r} is not writable.")
        return path


def protect_inputs(output: Path | None, *inputs: str) -> None:
    """Refuse to write over a file that the command reads."""
    for name in inputs if output is not None and output.is_file() else ():
        if os.path.exists(path := os.path.expanduser(name)) and os.path.samefile(path, str(output)):
            raise click.UsageError(f"The output would replace the input {name!r}. Give another -o.")


def _jobs(context: click.Context, parameter: click.Parameter, value: int | None) -> int | None:
    if value == 0:
        raise click.BadParameter("Give a number of processes, or -1 for one per core.")
    return value


def seed(default: int | None) -> Callable[[FC], FC]:
    unset = "a new one each run" if default is None else default
    text = f"The random seed (default: {unset})."
    return click.option("--seed", type=click.IntRange(0), default=default, metavar="S", help=text)


def model_options(command: FC) -> FC:
    graph = click.option(
        "--graph",
        default="full",
        metavar="GRAPH",
        help="full (default), markov, independent, joint, learn, edges such as 'a -> b; a -> c', "
        "or a graph file.",
    )
    column = click.option(
        "--column",
        multiple=True,
        metavar="NAME=TYPE",
        help="Set a column's type: categorical, time, integer or continuous, with any bounds and "
        "point masses, as in rain=continuous,lower=0,atom=0. Repeatable.",
    )
    text = "Leave a column out. Repeatable."
    return graph(
        column(click.option("--ignore", multiple=True, metavar="NAME", help=text)(command))
    )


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
