"""The command line. Nothing heavy is imported until a command runs, so that help is quick."""

from kcef_graph._cli.console import main

__all__ = ["main"]
