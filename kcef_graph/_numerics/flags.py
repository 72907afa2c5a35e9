"""Silencing one false alarm from BLAS, and no other floating-point warning."""

import warnings
from contextlib import AbstractContextManager, nullcontext

import numpy as np


class _UnlessMatmul:
    def write(self, message: str) -> None:
        if "matmul" not in message:
            warnings.warn(message.removeprefix("Warning: ").strip(), RuntimeWarning, stacklevel=2)


def trusting_matmul() -> AbstractContextManager[object]:
    """With AVX-512, OpenBLAS's single-precision product of five columns and a vector also computes
    on stale memory. Its result is right, but now and then it reports an invalid value."""
    if np.geterr()["invalid"] != "warn":
        return nullcontext()
    return np.errstate(invalid="log", call=_UnlessMatmul())
