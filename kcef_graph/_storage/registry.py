"""The classes that a file may hold, and the history of the format.

To change a tag or a class's fields, raise `VERSION`, add a migration from the previous version,
and write a new fixture with tests/storage/write_fixture.py.
"""

from collections.abc import Callable
from typing import Any

from kcef_graph._dag import Dag
from kcef_graph._laws.cubature import Cubature, Proposal
from kcef_graph._laws.expansion import Expansion, Shapes
from kcef_graph._laws.fixed import Fixed
from kcef_graph._laws.levels import Levels
from kcef_graph._laws.location import KernelSum, Location, Term
from kcef_graph._laws.mixture import Component, Mixture
from kcef_graph._laws.rounded import Rounded
from kcef_graph._laws.spiked import Spiked
from kcef_graph._laws.vector import Vector
from kcef_graph._laws.view import Features, View
from kcef_graph._network import Network
from kcef_graph._node import Node, Report
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import NormalBase, StudentBase
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, RationalKernel
from kcef_graph._numerics.warps import Warp
from kcef_graph._table.kinds import Categorical, Continuous, Integer
from kcef_graph._table.schema import Column, Schema

VERSION = 1

CLASSES: dict[str, type] = {
    "axis": Axis,
    "categorical": Categorical,
    "cauchy_kernel": CauchyKernel,
    "column": Column,
    "component": Component,
    "continuous": Continuous,
    "cubature": Cubature,
    "dag": Dag,
    "expansion": Expansion,
    "features": Features,
    "fixed": Fixed,
    "gaussian_kernel": GaussianKernel,
    "integer": Integer,
    "kernel_sum": KernelSum,
    "levels": Levels,
    "location": Location,
    "mixture": Mixture,
    "network": Network,
    "node": Node,
    "normal_base": NormalBase,
    "proposal": Proposal,
    "rational_kernel": RationalKernel,
    "report": Report,
    "rounded": Rounded,
    "schema": Schema,
    "shapes": Shapes,
    "spiked": Spiked,
    "student_base": StudentBase,
    "term": Term,
    "vector": Vector,
    "view": View,
    "warp": Warp,
}

Record = tuple[str, dict[str, Any]]
"""A tag, and the decoded value of each field."""

MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], Record]] = {}
"""For each earlier version, the function that turns any of its records into one of the next."""


def upgrade(record: Record, version: int) -> Record:
    for step in range(version, VERSION):
        record = MIGRATIONS[step](*record)
    return record
