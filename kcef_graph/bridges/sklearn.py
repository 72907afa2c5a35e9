"""A regressor and a density estimator for scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import Estimators
from kcef_graph._model.api import fit, fit_conditional
from kcef_graph._model.distribution import Distribution
from kcef_graph.bridges._hosts import importing

with importing("sklearn"):
    from sklearn.base import BaseEstimator, DensityMixin, RegressorMixin
    from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["KCEFDensity", "KCEFRegressor"]

RandomState: TypeAlias = Seed | np.random.RandomState

_MOST_COPIES = 20_000


def _seed(random_state: RandomState) -> Seed:
    """`None` means NumPy's global state to scikit-learn, and fresh entropy to us."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return np.random.default_rng(random_state)


def _require_numbers(X: Any) -> None:
    """scikit-learn's own messages for text and gaps do not say which column holds them."""
    for name, column in X.items() if isinstance(X, pd.DataFrame) else ():
        if pd.to_numeric(column, errors="coerce").isna().any():
            raise DataError(
                f"Column {name!r} has text or NaN. Encode or impute it earlier in the pipeline, "
                "or use kg.fit, which takes both."
            )


def _validated(estimator: Any, X: Any, *y: Any, reset: bool = False, **checks: Any) -> Any:
    if not reset:
        check_is_fitted(estimator)
    _require_numbers(X)
    least = MIN_ROWS if reset else 1
    return validate_data(
        estimator, X, *y, reset=reset, dtype=np.float64, ensure_min_samples=least, **checks
    )


def _table(estimator: Any, X: Array) -> pd.DataFrame:
    return pd.DataFrame(X, columns=getattr(estimator, "feature_names_in_", None))


def _in_order(rows: Array, sample_weight: ArrayLike | None) -> tuple[Array, Array | None]:
    """Sorted rows, with whole weights as copies: scikit-learn expects the very same fit of both."""
    if sample_weight is not None:
        given = np.asarray(sample_weight)
        if given.shape not in ((), (len(rows),)):
            raise DataError(
                f"sample_weight has shape {given.shape} for {len(rows):,} rows. Give one for each."
            )
        weight = Roles(np.broadcast_to(given, len(rows))).weight(pd.DataFrame(rows))
        if (weight % 1).any() or not 0 < weight.sum() <= max(_MOST_COPIES, len(rows)):
            order = np.lexsort(rows.T)
            return rows[order], weight[order]
        rows = rows.repeat(weight.astype(np.intp), axis=0)
    return rows[np.lexsort(rows.T)], None


class KCEFRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor that predicts the whole distribution of the target.

    Every feature is a real number, whatever values it takes in training. `score` is R².

    `X` is a table of features, and `y` has one number for each row. Text or a gap in either raises
    `ValueError`, and predicting before `fit` raises scikit-learn's `NotFittedError`.

    Args:
        estimator: A `kg.KCEF`; the tuned default if not given.
        target: The target's kind, as in `kg.Continuous(lower=0)` or `kg.Integer(lower=0)`. It is
            an unbounded real number if not given, so that no held-out value is impossible.
        random_state: A seed, a NumPy generator or `RandomState`, or `None` for the global state.

    Attributes:
        node_: The fitted `kg.Node`.

    >>> round(regressor.score(table[["x"]], table["y"]), 1)
    0.9
    """

    def __init__(
        self,
        estimator: KCEF | None = None,
        *,
        target: Continuous | Integer | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.target = target
        self.random_state = random_state

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit p(y | X) to at least five rows, and return the regressor.

        A `sample_weight` of 3 counts as three copies.

        >>> KCEFRegressor().fit(table[["x"]][:40], table["y"][:40]).node_
        <Node y | x: continuous, 40 rows>
        """
        if not isinstance(self.target, Continuous | Integer | None):
            raise DataError(
                f"target must be kg.Continuous(...) or kg.Integer(...), not {self.target!r}."
            )
        if isinstance(y, pd.Series):
            _require_numbers(y.to_frame(y.name or "y"))
        rows, values = _validated(self, X, y, reset=True, y_numeric=True)
        rows, weights = _in_order(np.column_stack([rows, values]), sample_weight)
        features, name = _table(self, rows[:, :-1]), "y"
        while name in features.columns:
            name += "_"
        self.node_ = fit_conditional(
            features,
            pd.Series(rows[:, -1], name=name, dtype=np.float64),
            columns={**dict.fromkeys(features, Continuous()), name: self.target or Continuous()},
            estimator=self.estimator,
            weights=weights,
            rng=_seed(self.random_state),
        )
        return self

    def predict_distribution(self, X: Table) -> Distribution:
        """One distribution per row, with `pdf`, `cdf`, `ppf`, `hdr`, `sample` and the rest.

        >>> regressor.predict_distribution(pd.DataFrame({"x": [-1, 1]})).sf(0).round()
        array([0., 1.])
        """
        rows = _validated(self, X)
        return self.node_.given(rows)

    def predict(self, X: Table, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Each row's mean; with `return_std`, the means and the standard deviations.

        >>> regressor.predict(pd.DataFrame({"x": [-1, 1]})).round()
        array([-2.,  2.])
        """
        distribution = self.predict_distribution(X)
        return (distribution.mean(), distribution.std()) if return_std else distribution.mean()

    def predict_quantiles(self, X: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Array:
        """Each row's values at the probabilities `quantiles`. They never cross.

        The shape is (n, len(quantiles)), or (n,) for a single number.

        >>> regressor.predict_quantiles(pd.DataFrame({"x": [-1, 1]}), [0.16, 0.5]).round().tolist()
        [[-3.0, -2.0], [1.0, 2.0]]
        """
        levels = np.asarray(quantiles, dtype=float)
        return np.moveaxis(self.predict_distribution(X).ppf(levels[..., None]), -1, 0)

    def predict_interval(self, X: Table, confidence: float = 0.9) -> Array:
        """The ends of each row's central interval of probability `confidence`, of shape (n, 2).

        >>> regressor.predict_interval(pd.DataFrame({"x": [-1, 1]}), 0.68).round().tolist()
        [[-3.0, -1.0], [1.0, 3.0]]
        """
        return np.column_stack(self.predict_distribution(X).interval(confidence))

    def logpdf(self, X: Table, y: ArrayLike) -> Array:
        """Each row's normalised log p(y | X).

        >>> regressor.logpdf(pd.DataFrame({"x": [-1, 1]}), [-2, 2]).round()
        array([-1., -1.])
        """
        check_consistent_length(X, y)
        return self.predict_distribution(X).logpdf(column_or_1d(y))


class KCEFDensity(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A density estimator: one KCEF per feature, given its parents in a graph.

    `X` is a table of features, and `y` is ignored. Text or a gap raises `ValueError`, and scoring
    or drawing before `fit` raises scikit-learn's `NotFittedError`.

    Args:
        graph: As in `kg.fit`. Nodes are a DataFrame's column names, or else positions.
        columns: The kind of any feature. The rest are unbounded real numbers, so that no held-out
            row is impossible.
        estimator: One `kg.KCEF`, or a mapping from nodes to their own.
        random_state: A seed, a NumPy generator or `RandomState`, or `None` for the global state.
        n_jobs: How many nodes to fit at once, as in joblib.

    Attributes:
        model_: The fitted `kg.Model`.

    >>> list(density.model_.graph.edges)
    [('x', 'y')]
    """

    def __init__(
        self,
        graph: Graph = "full",
        *,
        columns: Kinds = None,
        estimator: Estimators = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.graph = graph
        self.columns = columns
        self.estimator = estimator
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the density to at least five rows, and return the estimator.

        A `sample_weight` of 3 counts as three copies.

        >>> KCEFDensity().fit(table[["x"]][:40]).model_.columns
        ('x',)
        """
        if not isinstance(self.columns, Mapping | None):
            raise DataError("columns must map features to kinds, as in {'age': kg.Integer()}.")
        rows, weights = _in_order(_validated(self, X, reset=True), sample_weight)
        table = _table(self, rows)
        self.model_ = fit(
            table,
            self.graph,
            columns={**dict.fromkeys(table, Continuous()), **(self.columns or {})},
            estimator=self.estimator,
            weights=weights,
            rng=_seed(self.random_state),
            n_jobs=self.n_jobs,
            progress=False,
        )
        return self

    def score_samples(self, X: Table) -> Array:
        """Each row's normalised log-density.

        >>> density.score_samples(table).shape
        (300,)
        """
        table = _table(self, _validated(self, X))
        return self.model_.logpdf(table, progress=False)

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density per row, weighted by any `sample_weight`.

        >>> round(density.score(table))
        -3
        """
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(self.score_samples(X), weights=weights))

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> Array:
        """Draws of the graph's features, in their order in X.

        Args:
            n_samples: How many rows to draw.
            random_state: A seed, a NumPy generator or `RandomState`; `None` is the global state.

        >>> density.sample(3, random_state=0).shape
        (3, 2)
        """
        check_is_fitted(self)
        draws = self.model_.sample(n_samples, rng=_seed(random_state), progress=False)
        return np.asarray(draws, dtype=np.float64)
