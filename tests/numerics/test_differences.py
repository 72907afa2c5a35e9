import numpy as np
import pytest

from kcef_graph._numerics.differences import central_difference, steps_at


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_differences_are_right_in_any_unit(unit):
    x = unit * np.array([1e-4, 0.3, 2.0, 50.0])
    assert central_difference(np.log, x, steps_at(x, unit)) == pytest.approx(1 / x, rel=1e-6)


def test_a_difference_is_one_sided_at_the_end_of_a_domain_and_zero_beyond_it():
    def inside(x):
        return np.where((x >= 0) & (x <= 1), x * x + 3 * x, -np.inf)

    x = np.array([-1.0, 0.0, 0.5, 1.0])
    assert central_difference(inside, x, steps_at(x)) == pytest.approx([0, 3, 4, 5], abs=1e-4)
