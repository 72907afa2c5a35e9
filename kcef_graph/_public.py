"""The names that `kcef_graph` exports."""

from kcef_graph._common.errors import (
    DataError,
    DataWarning,
    ExtrapolationWarning,
    GraphError,
    ModelFileError,
    SamplingWarning,
)
from kcef_graph._compare.discrepancy import mmd, relative_similarity
from kcef_graph._compare.likelihood import compare
from kcef_graph._data.dag import read_graph
from kcef_graph._data.kinds import Categorical, Continuous, Integer, Time
from kcef_graph._data.lags import History, Lag
from kcef_graph._data.ranges import Between
from kcef_graph._fit.options import KCEF
from kcef_graph._model.api import define, fit, fit_conditional, load
from kcef_graph._model.distribution import Distribution
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph._numerics.bases import BaseDensity, NormalBase, StudentBase
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, Kernel
from kcef_graph._queries.effects.contrast import Effect, effect
from kcef_graph._queries.effects.dose import dose_response
from kcef_graph._queries.estimate import Estimate, pool
from kcef_graph._queries.evidence import OneOf
from kcef_graph._sampling.diagnose import diagnose
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import Emcee, InverseCDF
from kcef_graph._stating.forms import Formula, Law
from kcef_graph._structure.independence import check_graph
from kcef_graph._structure.search import learn_graph
from kcef_graph._synthesis.api import synthesize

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
    "Effect",
    "Emcee",
    "Estimate",
    "ExtrapolationWarning",
    "Formula",
    "GaussianKernel",
    "GraphError",
    "History",
    "Integer",
    "InverseCDF",
    "Kernel",
    "Lag",
    "Law",
    "Model",
    "ModelFileError",
    "Node",
    "NormalBase",
    "OneOf",
    "SamplingWarning",
    "StudentBase",
    "Time",
    "check_graph",
    "compare",
    "define",
    "diagnose",
    "dose_response",
    "effect",
    "fit",
    "fit_conditional",
    "learn_graph",
    "load",
    "mmd",
    "pool",
    "read_graph",
    "relative_similarity",
    "synthesize",
]
