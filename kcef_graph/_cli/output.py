"""Where a command's result goes."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import pandas as pd

TABLES = (".csv", ".tsv", ".parquet")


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


table_output = click.option(
    "-o",
    "--output",
    type=Output(*TABLES),
    help="A .csv, .tsv or .parquet table (default: CSV on standard output).",
)


def protect_inputs(output: Path | None, *inputs: str) -> None:
    """Refuse to write over a file that the command reads."""
    if output is None or not output.is_file():
        return
    for name in inputs:
        if os.path.exists(path := os.path.expanduser(name)) and output.samefile(path):
            raise click.UsageError(f"The output would replace the input {name!r}. Give another -o.")


def emit(
    table: "pd.DataFrame", output: Path | None, verbatim: "pd.DataFrame | None" = None
) -> None:
    from kcef_graph._data.files.writing import write_table

    write_table(table, output or sys.stdout, verbatim)
    sys.stdout.flush()
