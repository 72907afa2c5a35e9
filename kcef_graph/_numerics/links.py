"""The scales on which a series may move in straight lines: its own, its root, or its logarithm."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array

_LARGEST_LOG = 300.0


@dataclass(frozen=True)
class Link:
    """y to a `power`, or log y if that is 0. Unless it is 1, y is first raised to the `floor`."""

    power: float = 1.0
    floor: float = 0.0

    def __call__(self, y: Array) -> Array:
        if self.power == 1:
            return y
        y = np.maximum(y, self.floor)
        return np.asarray(y**self.power if self.power else np.log(y))

    def inverse(self, x: Array) -> Array:
        if self.power == 1:
            return x
        if self.power == 0:
            return np.asarray(np.maximum(np.exp(np.minimum(x, _LARGEST_LOG)), self.floor))
        return np.asarray(np.maximum(np.maximum(x, 0.0) ** (1 / self.power), self.floor))

    def stretch(self, y: Array) -> Array:
        """The derivative of `inverse` where it gives y."""
        if self.power == 1:
            return np.ones(len(y))
        return np.asarray(np.maximum(y, self.floor) ** (1 - self.power) / (self.power or 1.0))
