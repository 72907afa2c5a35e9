"""A node as a random variable of PyMC's, with all that PyMC may ask of one."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import Interval, _default_transform
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf, _logprob
from pymc.logprob.transforms import Transform
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.random.op import RandomVariable

from kcef_graph._common.types import Array
from kcef_graph.bridges._hosted import Hosted
from kcef_graph.bridges._pytensor import InPython, as_points


class NodeRV(RandomVariable):  # type: ignore[misc]
    """Its parameters are the parents' codes."""

    __props__ = ("hosted", "inplace")
    _print_name = ("KCEF", "\\operatorname{KCEF}")

    def __init__(self, hosted: Hosted, inplace: bool = False) -> None:
        self.hosted = hosted
        signature = (
            f"{','.join(['()'] * len(hosted.factor.parents))}->({'d' * len(hosted.event_shape)})"
        )
        dtype = "int64" if hosted.is_whole else "float64"
        super().__init__("kcef", signature=signature, dtype=dtype, inplace=inplace)

    def _supp_shape_from_params(self, *_: Any, **__: Any) -> tuple[int, ...]:
        return self.hosted.event_shape

    def seeded(self, seeds: Any, parents: Any) -> Any:
        """A draw for each seed, which is uniform on (0, 1); or a median for a seed of -1."""
        points, like = as_points([seeds, *parents])
        first, others = InPython(self.hosted.seeded_draws)(points)
        shape = (*like.shape, *self.hosted.event_shape)
        values = (
            pt.concatenate([first[:, None], others], axis=1) if self.hosted.event_shape else first
        )
        return values.reshape(shape, ndim=len(shape)).astype(self.dtype)

    def rng_fn(self, rng: np.random.Generator, *parameters: Any) -> Array:
        *parents, size = parameters
        shape = np.broadcast_shapes(*map(np.shape, parents)) if size is None else size
        points = np.stack(np.broadcast_arrays(rng.random(shape), *parents), axis=-1)
        values = self.hosted.seeded_draws(points.reshape(-1, points.shape[-1]))
        return values.reshape((*shape, *self.hosted.event_shape))


@node_rewriter([NodeRV])  # type: ignore[untyped-decorator]
def _draw_at_once(graph: Any, node: Any) -> list[Any]:
    """Numba would draw one value at a time, or else warn that it cannot."""
    (rng, size, *parents), drawn = node.inputs, node.outputs[1]
    zeros = pt.zeros_like(sum(parents, pt.constant(0.0)))  # without a size, the parents give one
    rng, seeds = pt.random.uniform.make_node(rng, size, zeros, 1.0).outputs
    return [rng, drawn.type.filter_variable(node.op.seeded(seeds, parents))]


optdb.register(
    "kcef_draws", in2out(_draw_at_once), "fast_run", position=0.1, overwrite_existing=True
)


class Scores(Transform):  # type: ignore[misc]
    """A sampler moves the normal score of a value that may be an atom, so that it can reach one."""

    name = "score"

    def __init__(self, hosted: Hosted) -> None:
        self.hosted = hosted

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pm.math.probit(self.hosted.middle_rank(value, *inputs[2:]))

    def backward(self, score: Any, *inputs: Any) -> Any:
        return self.hosted.at_score(pm.math.invprobit(score), *inputs[2:])

    def log_jac_det(self, score: Any, *inputs: Any) -> Any:
        logs = self.hosted.logpdf(self.backward(score, *inputs), *inputs[2:])
        return pm.logp(pm.Normal.dist(), score) - logs


def _transform(op: NodeRV, variable: Any) -> Any:
    lower, upper = (None if np.isinf(end) else end for end in op.hosted.column.bounds)
    if op.hosted.atoms:
        return Scores(op.hosted)
    is_bounded = (
        not op.hosted.column.levels and not op.hosted.is_whole and (lower, upper) != (None, None)
    )
    return Interval(lower, upper) if is_bounded else None


def _start(op: NodeRV, variable: Any, rng: Any, size: Any, *parents: Any) -> Any:
    return op.seeded(pt.full(tuple(variable.shape)[: variable.ndim - op.ndim_supp], -1.0), parents)


# Each of these gets the variable's generator and size before its parents.
_logprob.register(NodeRV, lambda op, values, *inputs, **_: op.hosted.logpdf(*values, *inputs[2:]))
_logcdf.register(NodeRV, lambda op, y, *inputs, **_: op.hosted.log_tail(False, y, *inputs[2:]))
_logccdf.register(NodeRV, lambda op, y, *inputs, **_: op.hosted.log_tail(True, y, *inputs[2:]))
_icdf.register(NodeRV, lambda op, q, *inputs, **_: op.hosted.quantile(q, *inputs[2:]))
_support_point.register(NodeRV, _start)
_default_transform.register(NodeRV, _transform)


class KCEF(pm.Distribution):  # type: ignore[misc]
    @staticmethod
    def rv_op(hosted: Hosted, *parents: Any, size: Any = None, rng: Any = None) -> Any:
        rng = pytensor.shared(np.random.default_rng()) if rng is None else rng
        return NodeRV(hosted).make_node(rng, size, *parents).default_output()

    @classmethod
    def dist(cls, hosted: Hosted, parents: list[Any], **options: Any) -> Any:
        return super().dist([hosted, *parents], **options)
