"""The names that `kcef_graph` exports."""

from kcef_graph._api import fit, fit_conditional, load
from kcef_graph._comparison.discrepancy import mmd, relative_similarity
from kcef_graph._comparison.likelihood import compare
from kcef_graph._diagnostics.verdict import diagnose
from kcef_graph._distribution import Distribution
from kcef_graph._errors import (
    DataError,
    DataWarning,
    ExtrapolationWarning,
    GraphError,
    ModelFileError,
    SamplingWarning,
)
from kcef_graph._hmc.sampler import HMC
from kcef_graph._model import Model
from kcef_graph._node import Node
from kcef_graph._numerics.bases import BaseDensity, NormalBase, StudentBase
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, Kernel
from kcef_graph._queries.evidence import Between
from kcef_graph._samplers import Emcee, InverseCDF
from kcef_graph._structure.api import learn_graph
from kcef_graph._table.kinds import Categorical, Continuous, Integer
from kcef_graph._tuning.estimator import KCEF

__all__ = [
    "HMC",
    "KCEF",
    "BaseDensity",
    "Between",
    "Categorical",
    "CauchyKernel",
    "Continuous",
    "DataError",
    "DataWarning",
    "Distribution",
    "Emcee",
    "ExtrapolationWarning",
    "GaussianKernel",
    "GraphError",
    "Integer",
    "InverseCDF",
    "Kernel",
    "Model",
    "ModelFileError",
    "Node",
    "NormalBase",
    "SamplingWarning",
    "StudentBase",
    "compare",
    "diagnose",
    "fit",
    "fit_conditional",
    "learn_graph",
    "load",
    "mmd",
    "relative_similarity",
]
