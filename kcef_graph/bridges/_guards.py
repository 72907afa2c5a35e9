"""What every bridge checks first: that its host is installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing(host: str) -> Iterator[None]:
    """Name the extra, which is called as the host is, when the host itself is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != host:
            raise
        raise ModuleNotFoundError(
            f"kcef_graph.bridges.{host} needs {host}. Install the extra kcef-graph[{host}]: "
            f'in a clone of the project, run pip install ".[{host}]"',
            name=host,
        ) from error
