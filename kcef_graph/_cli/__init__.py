"""The command line. Nothing heavy is imported until a command runs, so that help is quick."""

from collections.abc import Sequence

from kcef_graph._cli import commands, console


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `kcef-graph` and give its exit status."""
    return console.run(commands.program, arguments)
