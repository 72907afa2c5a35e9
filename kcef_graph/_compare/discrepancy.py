"""The maximum mean discrepancy, and the test of which of two samples has less."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._compare.kernel import RowKernel, choose_kernel
from kcef_graph._compare.samples import as_tables, encode
from kcef_graph._data.types import Kinds, Table
from kcef_graph._model.model import Model

_ROUNDING = 1e-12


@dataclass(frozen=True)
class SimilarityResult:
    """The outcome of `kg.relative_similarity`.

    Attributes:
        statistic: MMD²(data, a) - MMD²(data, b), which is positive when `b` is closer.
        pvalue: One-sided, for the null that `a` is at least as close as `b`.
        standard_error: That of the statistic.

    >>> result = kg.relative_similarity(table[:100], table[100:200] + 2, table[200:])
    >>> result.statistic > 3 * result.standard_error
    True
    """

    statistic: float
    pvalue: float
    standard_error: float


def _squared_mmd(kernel: RowKernel, a: Array, b: Array) -> float:
    within = kernel.means_within(a).mean() + kernel.means_within(b).mean()
    return float(within - 2 * kernel.means_between(a, b)[0].mean())


def _relative_test(kernel: RowKernel, data: Array, a: Array, b: Array) -> SimilarityResult:
    (data_a, a_data), (data_b, b_data) = (kernel.means_between(data, x) for x in (a, b))
    within_a, within_b = kernel.means_within(a), kernel.means_within(b)
    statistic = float(within_a.mean() - within_b.mean() - 2 * (data_a - data_b).mean())
    influences = (data_a - data_b, within_a - a_data, within_b - b_data)
    error = 2 * float(np.sqrt(sum(term.var(ddof=1) / len(term) for term in influences)))
    return SimilarityResult(statistic, float(special.ndtr(-statistic / (error + _ROUNDING))), error)


def mmd(
    a: Table | Model,
    b: Table | Model,
    *,
    bandwidth: float | None = None,
    columns: Kinds = None,
    draws: int | None = None,
    encoding: str | None = None,
    rng: Seed = 0,
) -> float:
    """The unbiased estimate of the squared maximum mean discrepancy, with a Gaussian kernel.

    It is near zero, and may be negative, when `a` and `b` follow one law. Time is quadratic in the
    rows and memory linear. Rows with missing cells are left out, with a `DataWarning`.

    Args:
        a: A table in any form that `kg.fit` takes, or a model.
        b: Another. The columns compared are those of the narrower one, matched by name.
        bandwidth: The kernel is exp(-|u|² / (2 bandwidth²)), in the columns' own units and with an
            indicator for each level. `None` takes the median distance between standardised rows.
        columns: Column types by name, as in `kg.fit`.
        draws: Rows to draw from a model; by default the table's number, and at least 1,000.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator, used only to sample models.

    Raises:
        DataError: A column is absent or unusable, or a sample has under five complete rows.
        ValueError: `bandwidth` is not positive.

    >>> round(mmd([0.1, 0.5, 0.9, 1.4, 2.2], [3.1, 3.6, 4.2, 4.4, 5.3], bandwidth=1.0), 3)
    1.054
    """
    schema, samples = encode(as_tables({"a": a, "b": b}, draws, encoding, rng), columns)
    return single_threaded(_squared_mmd, choose_kernel(schema, samples, bandwidth), *samples)


def relative_similarity(
    data: Table,
    a: Table | Model,
    b: Table | Model,
    *,
    bandwidth: float | None = None,
    columns: Kinds = None,
    draws: int | None = None,
    encoding: str | None = None,
    rng: Seed = 0,
) -> SimilarityResult:
    """Test whether `b` is closer to the data than `a` is, by maximum mean discrepancy.

    This is the test of Bounliphone et al. (arXiv 1511.04581). It needs three independent samples,
    which may differ in size, so neither model may have been fitted to `data`.

    Args:
        data: Held-out rows, in any form that `kg.fit` takes.
        a: A sample in such a form, or a model.
        b: Another. The columns compared are those of the narrowest input, matched by name.
        bandwidth: As in `kg.mmd`; one kernel serves both discrepancies.
        columns: Column types by name, as in `kg.fit`.
        draws: Rows to draw from a model; by default the largest table's, and at least 1,000.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator, used only to sample models.

    Returns:
        A result with three fields. `statistic` is MMD²(data, a) - MMD²(data, b), and
        `standard_error` is its error. `pvalue` is one-sided: a small one says that `b` is closer,
        and one near 1 that `a` is.

    Raises:
        DataError: A column is absent or unusable, or a sample has under five complete rows.
        ValueError: `bandwidth` is not positive.

    >>> kg.relative_similarity(table[:100], table[100:200] + 2, table[200:]).pvalue < 0.01
    True
    """
    schema, samples = encode(
        as_tables({"data": data, "a": a, "b": b}, draws, encoding, rng), columns
    )
    return single_threaded(_relative_test, choose_kernel(schema, samples, bandwidth), *samples)
