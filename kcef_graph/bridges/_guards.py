"""What every bridge checks first: that its host is installed, and what it was handed."""

from collections.abc import Iterator
from contextlib import contextmanager

from kcef_graph._model import Model
from kcef_graph._network import Network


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


def network_of(model: object) -> Network:
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a kg.Model, as from kg.fit or kg.load, not a {type(model).__name__}."
        )
    return model._network
