"""The options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


class Output(click.Path):
    """A file to write, checked now so that a mistake does not surface after a long run."""

    def __init__(self, suffixes: tuple[str, ...] = ()) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True)
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-" and self._suffixes:
            return None
        if value in ("", "-") or str(value).endswith(("/", os.sep)):
            self.fail("Give a file name.", param, ctx)
        path = Path(os.fsdecode(super().convert(os.path.expanduser(value), param, ctx)))
        if self._suffixes and path.suffix.lower() not in self._suffixes:
            self.fail(f"End {str(path)!r} with one of {', '.join(self._suffixes)}.", param, ctx)
        if not path.parent.is_dir():
            self.fail(f"The folder {str(path.parent)!r} does not exist.", param, ctx)
        if not path.exists() and not os.access(path.parent, os.W_OK):
            self.fail(f"The folder {str(path.parent)!r} is not writable.", param, ctx)
        return path


def protect_inputs(output: Path | None, *inputs: str) -> None:
    """Refuse to write over a file that the command reads."""
    for name in inputs if output is not None and output.is_file() else ():
        if (path := Path(name).expanduser()).exists() and path.samefile(str(output)):
            raise click.UsageError(f"The output would replace the input {name!r}. Give another -o.")


def _jobs(context: click.Context, parameter: click.Parameter, value: int | None) -> int | None:
    if value == 0:
        raise click.BadParameter("Give a number of processes, or -1 for one per core.")
    return value


def seed(default: int | None) -> Callable[[F], F]:
    unset = "a new one each run" if default is None else default
    return click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=default,
        metavar="S",
        help=f"The random seed (default: {unset}).",
    )


jobs = click.option(
    "-j",
    "--jobs",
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
