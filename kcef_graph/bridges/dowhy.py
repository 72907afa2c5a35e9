"""KCEF nodes as causal mechanisms for `dowhy.gcm`. A node's noise is its conditional rank."""

from collections.abc import Callable, Hashable
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import from_columns
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Categorical, Continuous, Declared, Time
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Column
from kcef_graph._data.screening import holds_times
from kcef_graph._fit.options import KCEF
from kcef_graph._laws.factor import Factor, outside, warn_outside
from kcef_graph._laws.protocol import random_rank
from kcef_graph._model.api import fit_conditional
from kcef_graph._model.model import Model, network_of
from kcef_graph._model.node import Node, factor_of
from kcef_graph.bridges._hosts import at_rows, encode_parent, importing, quantiles

with importing("dowhy"):
    from dowhy.gcm import InvertibleStructuralCausalModel
    from dowhy.gcm.causal_mechanisms import (
        ClassifierFCM,
        InvertibleFunctionalCausalModel,
        ProbabilityEstimatorModel,
        StochasticModel,
    )
    from dowhy.gcm.causal_models import PARENTS_DURING_FIT

__all__ = ["KCEFLabelMechanism", "KCEFMechanism", "KCEFRootMechanism", "to_scm"]


def _generator() -> np.random.Generator:
    """DoWhy's users seed NumPy's global state, so ours is drawn from it."""
    return np.random.default_rng(np.random.randint(2**31 - 1, size=4))  # noqa: NPY002


def _matrix(samples: Any) -> Array:
    array = np.asarray(samples)
    return array[:, None] if array.ndim == 1 else array


def _series(values: Array, known: Column | None) -> pd.Series:
    """DoWhy's arrays lose their columns' dtypes, and with them the order of a category's levels."""
    series = pd.Series(values).infer_objects()
    if known is None or known.dtype != "category":
        return series
    # Matched as text, which is how a column holds the intervals of `pandas.cut`.
    position = {str(level): k for k, level in enumerate(known.levels)}
    levels = sorted(series.dropna().unique(), key=lambda v: position.get(str(v), len(position)))
    return series.astype(pd.CategoricalDtype(levels, known.ordered))


def _parent_kind(series: pd.Series) -> Declared:
    """A mechanism does not know what its parents can take, so any number is allowed."""
    if holds_times(series):
        return Time()
    return Continuous() if series.dtype.kind in "iuf" else Categorical()


class _Mechanism:
    """What the mechanisms share: the choices for a fit, and the node that it gives."""

    def __init__(
        self, estimator: KCEF | None = None, *, kind: Declared | None = None, rng: Seed = 0
    ) -> None:
        self._estimator, self._kind, self._rng = estimator, kind, rng
        self._factor: Factor | None = None
        self._target: Column | None = None
        self._inputs: tuple[Column, ...] = ()
        """The parents in DoWhy's order, which need not be the node's."""

    @property
    def node(self) -> Node:
        """The fitted `kg.Node`. Before `fit` it raises `RuntimeError`, as drawing does."""
        return Node(self._fitted)

    @property
    def _fitted(self) -> Factor:
        if self._factor is None:
            raise RuntimeError(f"{self} is not fitted. Call gcm.fit(causal_model, data) first.")
        return self._factor

    def clone(self) -> Self:
        """An unfitted mechanism with the same choices.

        >>> scm.causal_mechanism("y").clone()
        KCEFMechanism of 'y'
        """
        twin = copy(self)
        twin._factor = None
        return twin

    def __repr__(self) -> str:
        return type(self).__name__ + (f" of {self._target.name!r}" if self._target else "")

    def _adopt(self, node: Factor, order: list[Hashable]) -> None:
        self._factor, self._target = node, node.column
        self._inputs = tuple(node.predictors[name] for name in order)

    def _fit(self, X: Array, Y: Array) -> None:
        name = self._target.name if self._target else "target"
        # After an edit of the graph, the old names say nothing about the new parents.
        names = [column.name for column in self._inputs]
        names = names if len(names) == X.shape[1] else [f"parent {k}" for k in range(X.shape[1])]
        parents = {label: _series(values, None) for label, values in zip(names, X.T, strict=True)}
        kinds = {label: _parent_kind(series) for label, series in parents.items()}
        index = pd.RangeIndex(len(Y))
        target = from_columns({name: _series(np.ravel(Y), self._target)}, index)
        # With its kind declared the node keeps the noise that DoWhy's methods need.
        kinds[name] = self._kind or infer_schema(target, [name]).columns[0].declaration(True)
        node = fit_conditional(
            from_columns(parents, index) if parents else None,
            target,
            columns=kinds,
            estimator=self._estimator,
            rng=self._rng,
        )
        self._adopt(factor_of(node), names)

    def _codes(self, parent_samples: Any) -> Array:
        node, samples = self._fitted, _matrix(parent_samples)
        if samples.shape[1] != len(self._inputs):
            raise DataError(
                f"Node {node.name!r} takes {listing(c.name for c in self._inputs)}, but the array "
                f"has shape {samples.shape}. Pass one column for each, or call gcm.fit again."
            )
        codes = np.empty(samples.shape)
        for column, values in zip(self._inputs, samples.T, strict=True):
            codes[:, node.parents.index(column.name)] = encode_parent(column, values)
        # A few far rows are the tails of DoWhy's own draws; most of them are an intervention.
        if 2 * outside(node.limits, codes).any(axis=1).sum() > len(codes):
            warn_outside(node.predictors, node.limits, codes)
        return codes

    def _values(self, parents: Array, ranks: Array) -> Array:
        codes = quantiles(self._fitted, parents, ranks)
        return np.array(self._fitted.column.decode(codes))[:, None]


class KCEFRootMechanism(_Mechanism, StochasticModel):  # type: ignore[misc]
    """The distribution of a node without parents.

    `estimator`, `kind` and `rng` are as in `KCEFMechanism`.

    >>> isinstance(scm.causal_mechanism("x"), KCEFRootMechanism)
    True
    """

    def fit(self, X: Array) -> None:
        """Fit the node to its values `X`. Raises `DataError` as `kg.fit` does.

        >>> root = KCEFRootMechanism(kind=kg.Integer(lower=0))
        >>> root.fit(np.arange(30) % 7)
        >>> root.node
        <Node target: integer, 30 rows>
        """
        self._fit(np.empty((len(X), 0)), X)

    def draw_samples(self, num_samples: int) -> Array:
        """Exact draws, of shape (`num_samples`, 1).

        >>> scm.causal_mechanism("x").draw_samples(3).shape
        (3, 1)
        """
        return self._values(np.empty((num_samples, 0)), _generator().random(num_samples))


class KCEFMechanism(_Mechanism, InvertibleFunctionalCausalModel):  # type: ignore[misc]
    """Y = F⁻¹(N | parents), where F is a node's conditional cdf and N is uniform on (0, 1).

    `parent_samples` is an array with one column for each parent, in the sorted order of their
    names. Another shape, or a missing cell, raises `DataError`.

    Args:
        estimator: The `kg.KCEF` that `fit` uses; the tuned default if not given.
        kind: The node's kind, such as `kg.Integer(lower=0)`; inferred if not given.
        rng: The seed of `fit`. Draws follow NumPy's global seed, as all of DoWhy's do.

    >>> scm.causal_mechanism("y").node
    <Node y | x: continuous, 300 rows>
    """

    def fit(self, X: Array, Y: Array) -> None:
        """Fit the node to its parents `X` and its values `Y`. Raises `DataError` as `kg.fit` does.

        >>> mechanism = KCEFMechanism()
        >>> mechanism.fit(table["x"][:40].to_numpy(), table["y"][:40].to_numpy())
        >>> mechanism.node
        <Node target | parent 0: continuous, 40 rows>
        """
        self._fit(_matrix(X), Y)

    def draw_noise_samples(self, num_samples: int) -> Array:
        """Uniform ranks, of shape (`num_samples`, 1).

        >>> scm.causal_mechanism("y").draw_noise_samples(3).shape
        (3, 1)
        """
        return _generator().random((num_samples, 1))

    def evaluate(self, parent_samples: Array, noise_samples: Array) -> Array:
        """The quantiles at the ranks `noise_samples`, of shape (n, 1).

        Raises `DataError` unless each row has one rank from 0 to 1.

        >>> scm.causal_mechanism("y").evaluate(np.array([[1.0]]), np.array([0.5])).round()
        array([[2.]])
        """
        parents, ranks = self._codes(parent_samples), np.ravel(noise_samples).astype(float)
        if len(ranks) != len(parents) or not ((ranks >= 0) & (ranks <= 1)).all():
            raise DataError(
                f"The noise of {self.node.name!r} is a rank. Give one number from 0 to 1 per row."
            )
        return self._values(parents, ranks)

    def estimate_noise(self, target_samples: Array, parent_samples: Array) -> Array:
        """The cdf at each of `target_samples`, of shape (n, 1).

        At a point mass it is drawn within the step. Raises `DataError` if a value is missing.

        >>> scm.causal_mechanism("y").estimate_noise(np.array([9.0]), np.array([[1.0]])).round()
        array([[1.]])
        """
        parents = self._codes(parent_samples)
        values = self._fitted.column.encode(np.ravel(target_samples), strict=True)
        if len(values) != len(parents) or np.isnan(values).any():
            raise DataError(
                f"Node {self.node.name!r} needs a value in every row. Fill the missing ones, for "
                "example with model.impute, or drop their rows."
            )
        ranks = at_rows(self._fitted, parents, values, partial(random_rank, rng=_generator()))
        return ranks[:, None]


class _Classifier(NamedTuple):
    """What DoWhy reads from the classifier of a `ClassifierFCM`."""

    classes: list[Hashable]
    predict_probabilities: Callable[[Array], Array]

    def predict(self, X: Array) -> Array:
        likeliest = self.predict_probabilities(X).argmax(axis=1)
        return np.array(self.classes, dtype=object)[likeliest, None]


class KCEFLabelMechanism(KCEFMechanism, ProbabilityEstimatorModel):  # type: ignore[misc]
    """A `KCEFMechanism` for text or booleans, which DoWhy compares by their probabilities.

    `estimator` and `rng`, and its methods' `parent_samples`, are as there.

    >>> labels = KCEFLabelMechanism()
    >>> labels.fit(table["x"].to_numpy(), np.where(table["y"] > 0, "up", "down"))
    >>> labels.classifier_model.classes
    ['down', 'up']
    """

    def __init__(self, estimator: KCEF | None = None, *, rng: Seed = 0) -> None:
        super().__init__(estimator, kind=Categorical(), rng=rng)

    def _adopt(self, node: Factor, order: list[Hashable]) -> None:
        super()._adopt(node, order)
        if type(self) in (KCEFLabelMechanism, _TextMechanism):
            is_text = any(isinstance(level, str) for level in node.column.levels)
            self.__class__ = _TextMechanism if is_text else KCEFLabelMechanism

    @property
    def classifier_model(self) -> _Classifier:
        """The levels as `classes`, with `predict` and `predict_probabilities`."""
        return _Classifier(list(self._fitted.column.levels), self.estimate_probabilities)

    def estimate_probabilities(self, parent_samples: Array) -> Array:
        """Each level's probability, of shape (n, levels).

        >>> labels = KCEFLabelMechanism()
        >>> labels.fit(table["x"].to_numpy(), np.where(table["y"] > 0, "up", "down"))
        >>> labels.estimate_probabilities(np.array([[1.5]])).round()
        array([[0., 1.]])
        """
        parents = self._codes(parent_samples)
        levels = np.arange(len(self._fitted.column.levels), dtype=float)
        pairs = np.repeat(parents, len(levels), axis=0), np.tile(levels, len(parents))
        logs = at_rows(self._fitted, *pairs, lambda batch, some, rows: batch.logpdf(some, rows))
        return np.exp(logs).reshape(len(parents), len(levels))

    def get_class_names(self, class_indices: Array) -> list[Hashable]:
        """The levels at the columns `class_indices` of `estimate_probabilities`.

        >>> labels = KCEFLabelMechanism()
        >>> labels.fit(table["x"].to_numpy(), np.where(table["y"] > 0, "up", "down"))
        >>> labels.get_class_names(np.array([1]))
        ['up']
        """
        return [self._fitted.column.levels[index] for index in class_indices]


class _TextMechanism(KCEFLabelMechanism, ClassifierFCM):  # type: ignore[misc]
    """DoWhy takes text for labels only from a `ClassifierFCM`, and under pandas 3 fails on one
    that gives booleans. Which of the two a mechanism has is known only once it is fitted."""

    def __repr__(self) -> str:
        return super().__repr__().replace("_TextMechanism", "KCEFLabelMechanism", 1)


def _sorted_parents(node: Factor) -> list[Hashable]:
    try:
        return sorted(node.parents)  # type: ignore[type-var]
    except TypeError:
        raise GraphError(
            f"DoWhy sorts parents by name, but those of {node.name!r} cannot be compared: "
            f"{listing(node.parents)}. Rename the columns to strings and fit again."
        ) from None


def _mechanism(node: Factor, estimator: KCEF | None) -> _Mechanism:
    column = node.column
    if not node.parents:
        return KCEFRootMechanism(estimator, kind=column.declaration(True))
    if any(isinstance(level, str | bool) for level in column.levels):
        return KCEFLabelMechanism(estimator)
    return KCEFMechanism(estimator, kind=column.declaration(True))


def to_scm(model: Model, *, estimator: KCEF | None = None) -> InvertibleStructuralCausalModel:
    """The model as a fitted `gcm.InvertibleStructuralCausalModel` with a graph of its own.

    Args:
        model: A fitted model with one column per node.
        estimator: The `kg.KCEF` for when DoWhy fits the mechanisms again, as `gcm.fit` does; the
            tuned default if not given. Such a fit keeps each column's kind.

    Raises:
        GraphError: A node is vector-valued, or the names of its parents cannot be sorted.
        DataError: A node is under a bare function.

    >>> from dowhy import gcm
    >>> row = pd.DataFrame({"x": [0.0], "y": [0.0]})
    >>> round(gcm.counterfactual_samples(to_scm(model), {"x": lambda x: 1.0}, row)["y"][0])
    2
    """
    network = network_of(model)
    network.require_density("causal mechanism there")
    scm = InvertibleStructuralCausalModel(nx.DiGraph())
    for node in network.nodes:
        if node.columns != (node.name,):
            raise GraphError(
                f"Node {node.name!r} stands for {listing(node.columns)}, but a DoWhy node is one "
                "column of the same name. Give each column a node, as graph='full' does."
            )
        order, mechanism = _sorted_parents(node), _mechanism(node, estimator)
        mechanism._adopt(node, order)
        scm.graph.add_node(node.name, **{PARENTS_DURING_FIT: order})
        scm.graph.add_edges_from((parent, node.name) for parent in order)
        scm.set_causal_mechanism(node.name, mechanism)
    return scm
