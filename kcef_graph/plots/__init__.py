"""Pictures of a model. Each function takes Matplotlib axes, or makes new ones, and returns them."""

from kcef_graph.plots._calibration import calibration
from kcef_graph.plots._centiles import centiles
from kcef_graph.plots._conditional import conditional
from kcef_graph.plots._dose_response import dose_response
from kcef_graph.plots._forecast import forecast
from kcef_graph.plots._graph import graph
from kcef_graph.plots._marginal import marginal
from kcef_graph.plots._missing import missing
from kcef_graph.plots._pairs import pairs
from kcef_graph.plots._survival import survival

__all__ = [
    "calibration",
    "centiles",
    "conditional",
    "dose_response",
    "forecast",
    "graph",
    "marginal",
    "missing",
    "pairs",
    "survival",
]
