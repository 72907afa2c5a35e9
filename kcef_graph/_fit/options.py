"""The user's choices for one node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from kcef_graph._common.errors import check_count, warn
from kcef_graph._numerics.bases import BaseDensity, NormalBase
from kcef_graph._numerics.kernels import Kernel

Bandwidth = float | Sequence[float] | None

_CHOICES = {
    "solver": ("auto", "exact", "low_rank"),
    "objective": ("auto", "score"),
    "tuning": ("auto", "likelihood", "score"),
}


@dataclass(frozen=True, kw_only=True)
class KCEF:
    """How to fit a node. With no arguments it is the tuned default.

    The default averages a few KCEFs on conditional Student bases and chooses everything itself.
    Setting any argument from `base` onward asks instead for one KCEF on a fixed base, fitted by
    score matching, in which whatever is left `None` is tuned. Vector-valued nodes are always
    of that kind. Only `forest` counts for a categorical node, or the chances of point masses.

    Args:
        objective: How the default fits its tilts: `"auto"` is penalised likelihood, and `"score"`
            is score matching.
        warp: Whether the default also tries the columns with their skew straightened.
        forest: Whether held-out rows may add a forest, for sharp or local structure. Without one,
            a node is smooth in its parents, and remembers less of single training rows.
        noise: The deviation of Gaussian noise added to the training response, as a share of the
            response's own. `None` spreads tied values over their rounding step; 0 adds nothing.
        base: The base density of the response; N(0, 2²) if not given.
        x_kernel: The kernel on the parents; Gaussian if not given.
        y_kernel: The kernel on the response; Gaussian if not given.
        x_bandwidth: One number, or one for each parent column.
        y_bandwidth: One number, or one for each response column.
        regularization: The λ of the penalty λ‖T‖²/2.
        solver: `"exact"` takes time cubic in the rows, and `"low_rank"` linear. `"auto"` is exact
            up to 3,000 rows × response columns.
        rank: The most landmarks that the low-rank solver takes on each side.
        tuning: The held-out criterion. `"auto"` is the normalised likelihood for a scalar node and
            the score-matching loss for a vector node.
        standardize: Whether bandwidths, base and noise refer to standardised columns.

    Raises:
        ValueError: A choice is unknown, or a number is not positive.
        TypeError: A kernel or base lacks the methods of `kg.Kernel` or `kg.BaseDensity`.

    Examples:
        >>> kg.KCEF(base=kg.StudentBase(4), solver="low_rank").solver
        'low_rank'
    """

    objective: Literal["auto", "score"] = "auto"
    warp: bool = True
    forest: bool = True
    noise: float | None = None
    base: BaseDensity | None = None
    x_kernel: Kernel | None = None
    y_kernel: Kernel | None = None
    x_bandwidth: Bandwidth = None
    y_bandwidth: Bandwidth = None
    regularization: float | None = None
    solver: Literal["auto", "exact", "low_rank"] = "auto"
    rank: int | None = None
    tuning: Literal["auto", "likelihood", "score"] = "auto"
    standardize: bool = True

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        for name, kind in (("base", BaseDensity), ("x_kernel", Kernel), ("y_kernel", Kernel)):
            if not isinstance(getattr(self, name), kind | None):
                raise TypeError(f"{name} must have the methods of kg.{kind.__name__}.")
        for name in ("x_bandwidth", "y_bandwidth"):
            given = getattr(self, name)
            if given is not None and not isinstance(given, Real):
                object.__setattr__(self, name, tuple(_positive(name, value) for value in given))
            elif given is not None:
                _positive(name, given)
        if self.regularization is not None:
            _positive("regularization", self.regularization)
        if self.noise:
            _positive("noise", self.noise)
        if self.rank is not None:
            check_count("rank", self.rank, 1)
            if self.solver == "exact":
                warn(
                    "The exact solver ignores rank. Drop it, or use solver='low_rank'.", UserWarning
                )

    @classmethod
    def paper(
        cls,
        x_bandwidth: Bandwidth = None,
        y_bandwidth: Bandwidth = None,
        regularization: float | None = None,
        standardize: bool = True,
        noise: float = 0.0,
    ) -> "KCEF":
        """The estimator of Arbel and Gretton (2018), and nothing more.

        It uses the exact solver, the base N(0, 2²) and kernels exp(-|u|² / (2 bandwidth²)). What
        is left `None` is tuned by cross-validated score.

        Args:
            x_bandwidth: One number, or one for each parent column.
            y_bandwidth: One number, or one for each response column.
            regularization: The λ of the penalty λ‖T‖²/2.
            standardize: Whether the others refer to standardised columns.
            noise: The deviation of Gaussian noise added to the training response.

        Returns:
            The choices, to pass as `estimator=`.

        Examples:
            >>> kg.KCEF.paper(regularization=0.01).base
            NormalBase(scale=2.0)
        """
        return cls(
            objective="score",
            warp=False,
            noise=noise,
            base=NormalBase(2.0),
            x_bandwidth=x_bandwidth,
            y_bandwidth=y_bandwidth,
            regularization=regularization,
            solver="exact",
            tuning="score",
            standardize=standardize,
        )


def has_fixed_base(estimator: KCEF) -> bool:
    """Whether the user asked for one KCEF on a fixed base."""
    shared = ("objective", "warp", "forest", "noise")
    return estimator != KCEF(**{name: getattr(estimator, name) for name in shared})


def _positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)
