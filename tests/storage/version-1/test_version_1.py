"""Models saved by release 0.1.0 give the answers that they gave then.

Only public names are used, so no change inside the package is a reason to edit this folder.
"""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

FOLDER = Path(__file__).parent
questions = SimpleNamespace(**runpy.run_path(str(FOLDER / "questions.py")))

NAMES = ["shapes", "ridge", "supports", "discrete", "paper", "spiky", "kernels_and_bases"]
NAMES += ["pair_exact", "pair_low_rank", "pair_without_parents", "triple_exact", "intervened"]
NAMES += ["names_and_dtypes", "extreme_spreads", "integer_tails"]

# Normalisers are summed in single precision, whose rounding differs between processors.
ROUNDING = 5e-6
# Release 0.1.0 cut log-densities at -60 as it summed them, so smaller tails were only that floor.
LEAST_TAIL = 1e-23


def allowed_error(method, answers):
    expected = np.abs(np.nan_to_num(answers[method], posinf=0, neginf=0))
    if method == "logpdf":
        return ROUNDING + 1e-9 * expected
    if method == "grad_logpdf":
        return ROUNDING * (expected + np.median(expected, axis=0))
    if method in ("cdf", "sf"):
        return 4 * ROUNDING * expected + LEAST_TAIL
    quantiles = np.array(answers["ppf"])
    return 4 * ROUNDING * (quantiles[-2] - quantiles[1]) + ROUNDING * expected


def assert_close(found, expected, allowed, label):
    expected = np.array(expected)
    assert found.shape == expected.shape, label
    wrong = ~np.isclose(found, expected, rtol=0, atol=allowed)
    assert not wrong.any(), f"{label} at {np.argwhere(wrong)}: {found[wrong]} != {expected[wrong]}"


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.fixture(scope="module", params=["as released", "saved again"])
def model(request, name, tmp_path_factory):
    path = FOLDER / f"{name}.kcef"
    if request.param == "saved again":
        released, path = kg.load(path), tmp_path_factory.mktemp("again") / path.name
        released.save(path)
    return kg.load(path)


def test_names_graph_summary_and_dtypes_are_kept(model, recorded):
    found = questions.quietly(questions.description, model)
    # Before pandas 3, the dtype that is now "str" was "object".
    dtypes = [str(pd.Series([]).astype(dtype).dtype) for dtype in recorded["description"]["dtypes"]]
    for part, expected in (recorded["description"] | {"dtypes": dtypes}).items():
        assert found[part] == expected, part


def test_training_rows_keep_their_densities(model, recorded):
    found = questions.row_densities(model, recorded["rows"])
    assert_close(found, recorded["logpdf"], ROUNDING, "logpdf")


def test_each_node_keeps_its_law_in_and_far_outside_the_data(model, recorded):
    for node, asked in zip(model, recorded["nodes"], strict=True):
        arguments = (model, node, asked["parents"], asked["values"])
        found = questions.quietly(questions.node_answers, *arguments)
        for method, expected in asked["answers"].items():
            allowed = allowed_error(method, asked["answers"])
            assert_close(found[method], expected, allowed, f"{method} of {node!r}")
