"""Learned features of the parents: a few gated layers, each of which reads all before it.

A unit is a · b / √(1 + b²), where a and b are linear in the parents and the earlier units. So one
unit can be a product of parents, or a kink, and none grows faster than its inputs do.
"""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core import layout
from kcef_graph._core.structs import padded_size
from kcef_graph._numerics.kernels import side_by_side


@dataclass(frozen=True, eq=False)
class Layers:
    """A function of the parents, which are first cut at the `box`.

    Attributes:
        hidden: A matrix for each layer. Its rows are for 1, the parents and the earlier units. The
            first half of its columns give a, and the second half b.
        output: The same for the outputs, which are linear.
    """

    box: Array
    hidden: tuple[Array, ...]
    output: Array

    def __call__(self, x: Array) -> Array:
        values = np.column_stack([np.ones(len(x)), x.clip(*self.box)])
        for matrix in self.hidden:
            a, b = np.hsplit(values @ matrix, 2)
            values = np.hstack([values, a * b / np.hypot(1, b)])
        return np.asarray(values @ self.output)

    def plus(self, other: "Layers") -> "Layers":
        """Layers whose outputs are the sums of these and the other's, which has the same box."""
        shared, own = 1 + self.box.shape[1], len(self.output)

        def later(matrix: Array) -> Array:
            return np.insert(matrix, np.full(own - shared, shared), 0.0, axis=0)

        output = later(other.output)
        output[:own] += self.output
        return Layers(self.box, (*self.hidden, *map(later, other.hidden)), output)

    def beside(self, located: Array, x: Array) -> Array:
        """The columns of a location, once moved, and then the outputs.

        The location moves by o₀ + o₁ exp(o₂ + o₃). A component takes o₃ as its log-scale, so the
        second term is a move in scales, such as a sibling's residual makes.
        """
        outputs = self(x)
        log_size = np.minimum(outputs[:, 2] + outputs[:, 3], layout.MOST_LOG_MOVE)
        moved = located[:, 0] + outputs[:, 0] + outputs[:, 1] * np.exp(log_size)
        return side_by_side(moved, located[:, 1:], outputs)

    def layout(self, columns: int) -> "layout.Layers":
        """The layers, for the compiled core."""
        heights = 1 + columns + np.cumsum([0, *(matrix.shape[1] // 2 for matrix in self.hidden)])
        is_sound = (
            self.box.shape == (2, columns)
            and [len(matrix) for matrix in (*self.hidden, self.output)] == heights.tolist()
            and all(matrix.shape[1] % 2 == 0 for matrix in self.hidden)
        )
        if not is_sound:
            raise ValueError("some layers do not fit each other")
        widest = padded_size(max((matrix.shape[1] for matrix in self.hidden), default=0))
        return layout.Layers(
            box=self.box,
            hidden=[layout.Layer(matrix=layout.Matrix.of(matrix)) for matrix in self.hidden],
            output=layout.Matrix.of(self.output),
            values=len(self.output),
            d_values=len(self.output),
            sums=widest,
            d_sums=widest,
        )
