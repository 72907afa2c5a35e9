"""Fitted nodes as NumPyro distributions, and a fitted model as a prior."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph.bridges._hosted import FORMULA, Hosted, by_column, checked_factor, nodes_of
from kcef_graph.bridges._hosts import importing

with importing("numpyro"):
    import numpyro
    from numpyro.distributions import Distribution, constraints, transforms

import jax
import jax.numpy as jnp
from jax.scipy import special, stats

__all__ = ["dist", "prior"]

Parents: TypeAlias = Table | jax.Array | Sequence[object] | None


def _as_points(inputs: Any) -> Any:
    return jnp.stack(jnp.broadcast_arrays(*inputs), axis=-1).astype(float)


def _in_python(function: Any, points: Any, width: int) -> Any:
    """`function` takes a matrix of points, and gives `width` numbers for each."""

    def call(points: Array) -> Array:
        results = function(np.asarray(points, float).reshape(-1, points.shape[-1]))
        return np.asarray(results, points.dtype).reshape(*points.shape[:-1], width)

    result = jax.ShapeDtypeStruct((*points.shape[:-1], width), points.dtype)
    return jax.pure_callback(call, result, points, vmap_method="expand_dims")


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _evaluate(hosted: Hosted, task: str, points: Any) -> Any:
    return _with_slopes(hosted, task, points)[..., 0]


def _with_slopes(hosted: Hosted, task: str, points: Any) -> Any:
    return _in_python(partial(hosted.evaluate, task), points, 1 + points.shape[-1])


@_evaluate.defjvp  # type: ignore[untyped-decorator]
def _differentiate(hosted: Hosted, task: str, primals: Any, tangents: Any) -> Any:
    results = _with_slopes(hosted, task, *primals)
    return results[..., 0], (results[..., 1:] * tangents[0]).sum(axis=-1)


class _JaxNode(Hosted):
    tensors: ClassVar[Any] = jnp
    symbol_type = jax.Array

    @staticmethod
    def constant(value: Any) -> Any:
        return jax.lax.stop_gradient(value)

    def call(self, task: str, *inputs: Any) -> Any:
        return _evaluate(self, task, _as_points(inputs or [0.0])[..., : len(inputs)])


class _Scores(constraints.Constraint):  # type: ignore[misc]
    """The values of a law that has point masses. A sampler moves their normal scores."""

    def __init__(self, law: "KCEF") -> None:
        self.law = law

    def __call__(self, value: Any) -> Any:
        return self.law.log_prob(value) > -jnp.inf

    def feasible_like(self, prototype: Any) -> Any:
        return self.law.icdf(jnp.full(jnp.shape(prototype), 0.5))

    def tree_flatten(self) -> Any:
        return (self.law,), (("law",), {})


class _FromScores(transforms.Transform):  # type: ignore[misc]
    domain = constraints.real

    def __init__(self, values: _Scores) -> None:
        self.law = values.law

    @property
    def codomain(self) -> _Scores:
        return _Scores(self.law)

    def __call__(self, score: Any) -> Any:
        return self.law.hosted.at_score(special.ndtr(score), *self.law.parents)

    def _inverse(self, value: Any) -> Any:
        return special.ndtri(self.law.hosted.middle_rank(value, *self.law.parents))

    def log_abs_det_jacobian(self, score: Any, value: Any, intermediates: Any = None) -> Any:
        return stats.norm.logpdf(score) - self.law.log_prob(value)

    def tree_flatten(self) -> Any:
        return (self.law,), (("law",), {})


transforms.biject_to.register(_Scores, _FromScores)


class KCEF(Distribution):  # type: ignore[misc]
    """A node's law at some parents. Make one with `dist`."""

    pytree_data_fields = ("parents",)
    pytree_aux_fields = ("hosted", "by_scores")

    def __init__(self, hosted: Hosted, parents: list[Any], by_scores: bool, **options: Any) -> None:
        self.hosted, self.parents, self.by_scores = (
            hosted,
            list(map(jnp.asarray, parents)),
            by_scores,
        )
        super().__init__(
            jnp.broadcast_shapes(*map(jnp.shape, parents)), hosted.event_shape, **options
        )

    @property
    def support(self) -> Any:
        hosted, (lower, upper) = self.hosted, self.hosted.column.bounds
        if self.by_scores:
            return _Scores(self)
        if hosted.event_shape:
            return constraints.real_vector
        if hosted.is_recoded:
            lower, upper = min(hosted.column.levels), max(hosted.column.levels)
        if hosted.is_whole:
            return (
                constraints.integer_interval(lower, upper)
                if upper < np.inf
                else constraints.integer_greater_than(lower)
            )
        if upper == np.inf:
            return constraints.real if lower == -np.inf else constraints.greater_than_eq(lower)
        return (
            constraints.less_than_eq(upper)
            if lower == -np.inf
            else constraints.interval(lower, upper)
        )

    @property
    def has_enumerate_support(self) -> bool:
        return bool(self.hosted.column.levels) and not self.by_scores

    def enumerate_support(self, expand: bool = True) -> Any:
        values = self.hosted.values(jnp.arange(len(self.hosted.column.levels)))
        values = values.reshape(-1, *[1] * len(self.batch_shape))
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values

    def _typed(self, values: Any) -> Any:
        return values.astype(int) if self.hosted.is_whole else values

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        uniform = jax.random.uniform(key, (*sample_shape, *self.batch_shape))
        if not self.event_shape:
            # In single precision a uniform number can be 0, and has no far tails.
            return self._typed(
                self.hosted.at_score(jnp.maximum(uniform, 2.0**-25 * (uniform == 0)), *self.parents)
            )
        points = jax.lax.stop_gradient(_as_points([uniform, *self.parents]))
        return _in_python(self.hosted.seeded_draws, points, *self.event_shape)

    @property
    def has_rsample(self) -> bool:
        return not (self.event_shape or self.hosted.is_whole or self.hosted.column.levels)

    def log_prob(self, value: Any) -> Any:
        return self.hosted.logpdf(jnp.asarray(value), *self.parents)

    def cdf(self, value: Any) -> Any:
        return jnp.exp(self.hosted.log_tail(False, jnp.asarray(value), *self.parents))

    def icdf(self, q: Any) -> Any:
        return self.hosted.quantile(jnp.asarray(q), *self.parents)


def dist(fitted_node: Node, parents: Parents = None, *, validate_args: bool | None = None) -> KCEF:
    """A NumPyro distribution that follows a fitted node, for `numpyro.sample`.

    It has `log_prob`, `sample`, `cdf`, `icdf` and `support`, and works under `jit`, `vmap` and
    `grad`. A value is a number as it is, or any other level's position from 0.

    Args:
        fitted_node: A node, as from `model[name]` or `kg.fit_conditional`.
        parents: An array or a number for each parent, in a mapping, a frame or a frame's row, or
            in a list in the order of `fitted_node.parents`. They broadcast to the batch shape.
        validate_args: As for any NumPyro distribution.

    Raises:
        DataError: A parent is absent or invalid.

    >>> dist(model["y"], {"x": [-1.0, 1.0]}).log_prob(0.5).shape
    (2,)
    """
    hosted = _JaxNode(checked_factor(fitted_node).interpolating)
    codes = hosted.parents(parents)
    for k, values in enumerate(codes):
        if isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer):
            hosted.warn_if_extrapolating(k, np.asarray(values))
    return KCEF(hosted, codes, bool(hosted.atoms), validate_args=validate_args)


def prior(model: Model) -> dict[Hashable, Any]:
    """Make a site for each node inside a NumPyro model, and return their values by node name.

    A label that has children is a discrete site, for enumeration or `DiscreteHMCGibbs`. NUTS moves
    every other node that has point masses by its normal score.
    A formula, or a node that an intervention has set, is a deterministic site.

    Args:
        model: A fitted or stated model. Condition on its nodes with `numpyro.handlers.condition`.

    Raises:
        DataError: A node is under a bare function.

    >>> import numpyro
    >>> list(numpyro.handlers.seed(prior, 0)(model))
    ['x', 'y']
    """
    values: dict[Hashable, Any] = {}
    columns: dict[Hashable, Any] = {}
    for name, factor, setting in nodes_of(model):
        hosted = _JaxNode(factor.interpolating)
        if setting is not None:
            value = numpyro.deterministic(name, jnp.asarray(setting))
        elif factor.law.formula:
            value = numpyro.deterministic(
                name, hosted.values(hosted.call(FORMULA, *hosted.parents(columns)))
            )
        else:
            parents, column = hosted.parents(columns), factor.column
            is_enumerated = (
                column.levels and not hosted.is_recoded and model.graph.out_degree(factor.name)
            )
            has_masses = hosted.atoms or hosted.is_whole or column.levels or factor.is_formula
            value = numpyro.sample(
                name, law := KCEF(hosted, parents, bool(has_masses and not is_enumerated))
            )
            if law.by_scores:  # with a deterministic site, NumPyro gives each draw its own parents
                numpyro.deterministic(f"{name}_rank", hosted.middle_rank(value, *parents))
        values[factor.name] = value
        columns |= by_column(factor, value)
    return values
