import numpy as np
import pytest

from kcef_graph._common.errors import DataError
from kcef_graph._data.kinds import Continuous, Integer


def test_fields_become_plain_values():
    kind = Continuous(np.int8(0), np.inf, [np.float32(2), 0, 0])
    assert repr(kind) == "Continuous(lower=0.0, upper=None, atoms=(0.0, 2.0))"
    assert repr(Integer(1.0, np.int64(5))) == "Integer(lower=1, upper=5)"


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (Continuous, (1, 1), "below the upper"),
        (Continuous, ("0",), "finite number"),
        (Continuous, (0, 1, [2]), "outside"),
        (Continuous, (0, 1, [np.nan]), "finite number"),
        (Integer, (0.5,), "whole"),
    ],
)
def test_bad_fields(kind, arguments, message):
    with pytest.raises(DataError, match=message):
        kind(*arguments)
