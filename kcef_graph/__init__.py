"""Density models on a directed acyclic graph of kernel conditional exponential families."""

from importlib import import_module
from typing import TYPE_CHECKING

from kcef_graph._common.version import __version__ as __version__

if TYPE_CHECKING:
    from kcef_graph._public import *  # noqa: F403
else:
    # The names load on first use, so that the command line's help needs no NumPy or pandas.
    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            public = import_module("kcef_graph._public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
            if name in ("plots", "bridges"):
                return import_module(f"kcef_graph.{name}")
        raise AttributeError(f"module 'kcef_graph' has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "__version__", "bridges", "plots"]
