"""The root of a model file."""

from dataclasses import dataclass

from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._series.process import Process


@dataclass(frozen=True, eq=False)
class Contents:
    """A network's parts, and how its rows were collected. Formats 1 and 2 have no `roles`."""

    schema: Schema
    dag: Dag
    nodes: tuple[Factor, ...]
    ranges: Array
    roles: Roles | None

    @classmethod
    def of(cls, network: Network, roles: Roles) -> "Contents":
        return cls(network.schema, network.dag, network.nodes, network.ranges, roles)

    def network(self) -> Network:
        return Network(self.schema, self.dag, self.nodes, self.ranges)


@dataclass(frozen=True, eq=False)
class SeriesContents:
    """The same for a model with a time."""

    process: Process
    roles: Roles
