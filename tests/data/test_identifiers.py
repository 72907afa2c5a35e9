"""Identifiers are no nodes, and one that repeats is a group. Labels stay labels."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._data.identifiers import find_identifiers

RNG = np.random.default_rng(0)
WHO = np.repeat(np.arange(50), 3)
LONG = RNG.integers(10**8, 10**9, 50)
WORDS = [f"{a}{b}".title() for a in ("an", "bo", "cy", "di", "el") for b in "bdfgklmnrs"]


def visits(name, values):
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            name: np.array(list(values))[WHO],
            "ill": rng.choice(["flu", "cold", "hiv"], 50)[WHO],
            "y": 2 * rng.normal(size=50)[WHO] + rng.normal(0, 0.3, 150),
        }
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", [f"{word}@clinic.example" for word in WORDS]),
        ("a", [f"{k} {word} Street" for k, word in enumerate(WORDS)]),
        ("a", [f"+44 20 {number % 10**8:08}" for number in LONG]),
        ("a", [f"{word} {WORDS[-k]}son" for k, word in enumerate(WORDS)]),
        ("a", [f"{number**2:x}{k:04}" for k, number in enumerate(LONG)]),
        ("a", [f"P{k:03}" for k in range(50)]),
        ("a", LONG),
        ("a", LONG.astype(str)),
        ("lastName", WORDS),
        ("patient", range(50)),
        ("customer_no", LONG // 10**4),
        ("HouseholdID", LONG / 1 // 10**5),
        ("account_number", LONG // 10**3),
    ],
)
@pytest.mark.parametrize("as_category", [False, True])
def test_an_identifier_is_found_by_its_cells_or_its_name(name, values, as_category):
    table = visits(name, values)
    assert find_identifiers(table.astype({name: "category"}) if as_category else table) == [0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", WORDS),
        ("state", [f"North {word}" for word in WORDS]),
        ("state_id", range(50)),
        ("diagnosis", [f"D{k:03}" for k in range(50)]),
        ("zip", LONG // 10**4),
        ("subject", ["art", "maths", "music", "law", "french"] * 10),
        ("site_id", list(range(5)) * 10),
        ("patient_age", range(20, 70)),
        ("phone", ["yes", "no"] * 25),
        ("account_balance", LONG),
        ("a", LONG // 1000 * 1000),
        ("a", 1_600_000_000 + LONG // 10),
        ("a", range(1950, 2000)),
    ],
)
def test_labels_and_amounts_are_no_identifiers(name, values):
    assert find_identifiers(visits(name, values)) == []


def test_a_repeated_identifier_is_the_group_and_stays_out_of_the_file(tmp_path):
    table = visits("contact", [f"{word}@clinic.example" for word in WORDS])
    with pytest.warns(kg.DataWarning, match="'contact' is an identifier that repeats"):
        kg.fit(table).save(tmp_path / "m.kcef")
    assert b"clinic.example" not in (tmp_path / "m.kcef").read_bytes()
    model = kg.load(tmp_path / "m.kcef")
    np.testing.assert_allclose(model.logpdf(table), kg.fit(table, groups="contact").logpdf(table))
    assert model.refit(table[["ill", "y"]]).columns == ("ill", "y")


@pytest.mark.filterwarnings("ignore:.*identifier that repeats")
def test_found_groups_widen_an_interval_even_with_gaps():
    table = visits("patient_id", np.arange(50.0)).assign(t=WHO % 2)
    table.loc[:4, "patient_id"] = np.nan
    grouped, single = (kg.effect(table, "t -> y", "t", "y", groups=g) for g in (None, False))
    assert grouped.error > 1.4 * single.error


def test_a_column_that_is_named_or_declared_is_modelled():
    table = visits("patient", WORDS)[["patient", "ill"]]
    assert kg.fit(table, "ill -> patient").columns == ("patient", "ill")
    assert "patient" in kg.fit(table, "independent", columns={"patient": kg.Categorical()}).columns


@pytest.mark.parametrize("codes", [["02134", "01002", "10001"], [90210, 90211, 90213]])
def test_postcodes_are_labels(codes):
    model = kg.fit({"zip": codes * 10})
    assert set(model.sample(200, rng=0)["zip"]) == set(codes)
    assert np.isfinite(model.logpdf({"zip": [int(code) for code in codes]})).all()
