import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

OPTIONS = ("--events", "time=status:2", "--exposure", "falls=years")


@pytest.fixture
def cohort(run):
    rng = np.random.default_rng(0)
    arm, lead = np.arange(120) % 2, rng.lognormal(size=120).round(2)
    times = rng.exponential(2 + 2 * arm).round(2)
    table = {
        "time": times.clip(max=4),
        "status": 1 + (times < 4),
        "arm": arm,
        "lead": np.where(lead < 0.6, "<0.6", lead.astype(str)),
        "falls": rng.poisson(5, 120),
        "years": rng.uniform(9, 11, 120).round(1),
    }
    pd.DataFrame(table).to_csv("cohort.csv", index=False)
    return pd.DataFrame(table)


def test_a_model_of_a_cohort(run, cohort):
    run("fit", "cohort.csv", "-o", "m", "--events", "time=status").assert_error("time=status:CODE")
    graph = "arm -> time; arm -> falls; arm -> lead"
    assert "seen_to" in run("fit", "cohort.csv", "-o", "m", "--graph", graph, *OPTIONS).out
    assert run("sample", "m", "-n", 50, "--given", "lead=<0.6").table["lead"].max() < 0.6
    scores = run("score", "m", "cohort.csv").table["logpdf"]
    np.testing.assert_allclose(scores, kg.load("m").logpdf(cohort))
    draws = run("sample", "m", "--given", "years=100", "--seed", 0).table
    assert draws["falls"].mean() == pytest.approx(50, rel=0.15)
    result = run("impute", "m", "cohort.csv", "--seed", 0)
    assert (result.table["status"] == 2).all()
    assert result.table["lead"].dtype == float
    assert (
        f"Filled {(cohort['status'] == 1).sum() + (cohort['lead'] == '<0.6').sum()} cells"
        in result.err
    )


def test_a_synthetic_cohort_and_an_effect(run, cohort):
    made = run("synthesize", "cohort.csv", "--graph", "arm -> time; arm -> lead", *OPTIONS[:2])
    assert "'" not in made.out
    assert set(made.table["status"]) == {1, 2}
    assert (made.table["lead"] == "<0.6").any()
    question = ("--graph", "arm -> time", "--treatment", "arm", "--outcome", "time")
    found = run("effect", "cohort.csv", *question, *OPTIONS[:2], "--horizon", 3, "--scale", "ratio")
    run("effect", "cohort.csv", *question, *OPTIONS[:2]).assert_error("Give a --horizon")
    declared = (*question, "--horizon", 3, "--column", "time=categorical")
    run("effect", "cohort.csv", *declared).assert_error("and so no horizon")
    passed = (cohort["time"] > 3).groupby(cohort["arm"]).mean()
    assert float(found.out.split()[1]) == pytest.approx(passed[1] / passed[0], rel=0.03)
