import numpy as np
import pandas as pd
import pytest
from counterfactuals import errors
from scipy import stats

import kcef_graph as kg

pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")


def test_setting_a_node_moves_its_descendants_alone(mixed):
    draws = mixed.sample(4000, do={"dose": 5.0}, rng=0)
    assert (draws.dose == 5).all()
    assert draws.group.eq("south").mean() == pytest.approx(0.3, abs=0.04)
    assert draws.visits.mean() == pytest.approx(6, abs=0.5)


def test_a_function_acts_on_the_natural_value(mixed):
    natural = mixed.sample(3000, rng=0)
    halved = mixed.sample(3000, do={"dose": lambda dose: 0.5 * dose + 0.5}, rng=1)
    assert stats.ks_2samp(halved.dose, 0.5 * natural.dose + 0.5).pvalue > 1e-3
    assert halved.visits.mean() == pytest.approx(1 + halved.dose.mean(), abs=0.3)


def test_an_intervened_model_has_the_truncated_density(mixed, held_out):
    rows, cut = held_out.assign(dose=2.0), mixed.intervene({"dose": 2.0})
    expected = mixed.logpdf(rows, by_node=True).drop(columns="dose").sum(axis=1)
    np.testing.assert_allclose(cut.logpdf(rows), expected)
    assert not cut.graph.has_edge("group", "dose")
    assert mixed.graph.has_edge("group", "dose")


def test_leaving_the_training_range_warns(mixed):
    with pytest.warns(kg.ExtrapolationWarning, match="dose"):
        mixed.sample(10, do={"dose": 100.0}, rng=0)
    with pytest.warns(kg.ExtrapolationWarning, match="dose"):
        mixed.sample(100, do={"dose": lambda dose: 10 * dose}, rng=0)


def test_an_unknown_node_gets_a_suggestion(mixed):
    with pytest.raises(kg.GraphError, match="Did you mean 'dose'"):
        mixed.sample(10, do={"dosage": 1.0})


def test_counterfactuals_beat_additive_noise():
    ours, additive = errors(seed=0, rows=900)
    assert ours < additive / 2


def test_the_observed_value_changes_nothing(mixed, held_out):
    same = mixed.counterfactual(held_out, {"dose": held_out.dose}, rng=0)
    pd.testing.assert_frame_equal(same, held_out, check_exact=True)


def test_a_continuous_node_keeps_its_rank(mixed, held_out):
    moved = mixed.counterfactual(held_out, {"group": "south"}, rng=0)
    before, after = (mixed["dose"].given(rows).cdf(rows.dose) for rows in (held_out, moved))
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert moved.dtypes.equals(held_out.dtypes)
    assert moved.visits.mean() > held_out.visits.mean() + 0.8


def test_a_series_in_do_is_aligned_on_its_index(mixed, held_out):
    shuffled = held_out.dose.sort_values()
    for do in (shuffled, lambda dose: 0 * dose + shuffled, lambda dose: dose.sort_values()):
        pd.testing.assert_frame_equal(mixed.counterfactual(held_out, {"dose": do}, rng=0), held_out)


def test_a_series_with_other_labels_is_paired_by_position_and_says_so(mixed, held_out):
    with pytest.warns(kg.DataWarning, match="position"):
        same = mixed.counterfactual(held_out, {"dose": held_out.dose.rename(lambda k: k + 1)})
    pd.testing.assert_frame_equal(same, held_out)


def test_a_series_is_aligned_wherever_it_meets_a_frame(mixed, held_out):
    shuffled, law = held_out.dose.sort_values(), mixed["dose"].given(held_out)
    np.testing.assert_array_equal(law.cdf(shuffled), law.cdf(held_out.dose.to_numpy()))
    np.testing.assert_array_equal(
        mixed.logpdf({**held_out, "dose": shuffled}), mixed.logpdf(held_out)
    )
    one, other = (kg.fit_conditional(held_out[["visits"]], y) for y in (shuffled, held_out.dose))
    np.testing.assert_array_equal(one.given(held_out).median(), other.given(held_out).median())


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_one_random_number_is_drawn_again_for_each_row(mixed, n_jobs):
    rng = np.random.default_rng(0)
    do = {"dose": lambda _: rng.uniform(1, 2), "visits": lambda _: int(rng.random() < 0.01)}
    draws = mixed.sample(6000, do=do, sampler=kg.InverseCDF(), rng=0, n_jobs=n_jobs)
    assert draws.dose.nunique() == 6000
    assert draws.visits.mean() == pytest.approx(0.01, abs=0.004)


def test_a_random_function_of_a_set_node_varies_too(mixed):
    rng, cut = np.random.default_rng(0), mixed.intervene({"dose": 2.0})
    assert cut.sample(50, do={"dose": lambda _: rng.uniform(1, 2)}, rng=0).dose.nunique() == 50
    assert cut.sample(50, do={"dose": lambda dose: dose + 1}, rng=0).dose.eq(3).all()


def test_a_constant_function_stays_constant(mixed):
    assert mixed.sample(100, do={"dose": lambda _: 2.5}, rng=0).dose.eq(2.5).all()


def test_a_function_of_one_value_works(mixed):
    do = {"dose": lambda dose: max(dose, 2), "group": lambda name: name.replace("south", "north")}
    draws = mixed.sample(200, do=do, rng=0)
    assert draws.dose.min() == 2 < draws.dose.max()
    assert set(draws.group) == {"north"}


def test_a_function_that_raises_names_its_node(mixed):
    with pytest.raises(kg.DataError, match="'dose' raised KeyError"):
        mixed.sample(5, do={"dose": lambda dose: {}["missing"]})
