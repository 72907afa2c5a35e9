"""How the program meets the terminal: encodings, warnings, errors and signals."""

import io
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import click

from kcef_graph._cli.commands import program

_FAILED, _INTERRUPTED = 1, 130
# The library's messages give their remedies in Python.
_REMEDIES = {
    "declare its kind in columns=": "declare its type with --column",
    "declare the column Categorical()": "pass --column NAME=categorical",
    "kg.HMC() with its defaults or more transitions, or kg.InverseCDF()": "another --sampler",
    "kg.InverseCDF()": "--sampler inverse-cdf",
    "kg.HMC()": "--sampler hmc",
    "the kind kg.Time()": "--column NAME=time",
    "pass na_values=": "say so with --na NAME=CODE: ",
    "model.forecast, which takes do= and given=, and history=None for new groups": "`forecast`",
    "logpdf, check, explain and impute take": "`score`, `impute` and `report` take",
    "as in kg.fit(data, time='week')": "as in fit --time week",
    "with groups=": "with --groups",
    "with encoding=": "with --encoding",
    "say groups=False": "pass --no-groups",
    "with counts=": "with --counts",
    "with weights=": "with --weights",
    "keep weights= and add counts=False": "keep --weights and add --no-counts",
    "with do=": "with --do",
    "with given=": "with --given",
    "with level=": "with --level",
    "horizon=": "--horizon",
    "quantile=": "--quantile",
    "as events= said": "as --events said",
    "as entry= said": "as --entry said",
    "as exposure= said": "as --exposure said",
    "declare the column kg.Integer()": "pass --column NAME=integer",
    "declare the column's kind in columns=": "declare the column's type with --column",
}
_EVENT_CODE = re.compile(r"events=\{'?(.+?)'?: \('?(.+?)'?, code\)\}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `kcef-graph`, and turn each failure that a user can cause into one line and a status.

    click itself ends the program in silence when the reader of its output has gone.
    """
    try:
        with _terminal():
            return int(program.main(arguments, "kcef-graph", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "kcef-graph"
        _say("Error", f"{error.format_message()} See `{command} --help`.")
        return error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return _INTERRUPTED
    except (ValueError, OSError, MemoryError) as error:
        _say("Error", _explain(error))
        _drop_unwritable_output()
        return _FAILED


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, or fewer --jobs."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def _say(kind: str, message: str) -> None:
    for python, shell in _REMEDIES.items():
        message = message.replace(python, shell)
    message = _EVENT_CODE.sub(r"--events \1=\2:CODE", message)
    line = " ".join(part.strip() for part in message.splitlines() if part.strip())
    click.echo(
        f"{kind}: " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), err=True
    )


def _drop_unwritable_output() -> None:
    """After a full disk, Python would try the buffered output again on exit, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _terminal() -> Iterator[None]:
    """Say each warning once, and let `kill` unwind the stack so that temporary files go."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    say_once = cache(_say)
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.showwarning = lambda message, *_, **__: say_once("Warning", str(message))
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield
