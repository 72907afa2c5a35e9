"""How often 95% intervals hold the truth with clusters, rare events, dropout and censoring.

python examples/benchmarks/effect_designs.py --studies 200 [--designs NAME ...]
"""

import warnings
from functools import partial

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import kcef_graph as kg

CONFOUNDED = "x -> t -> y; x -> y"
EVERYONE = np.random.default_rng(0).normal(size=1_000_000)
DOSES = np.array([-1.0, 0.0, 1.0])


def figures(found, truth):
    return [[found.value - truth, *np.subtract(found.interval(), truth)]]


def listed(frame, truths):
    return frame[["value", "lower", "upper"]].to_numpy() - np.array(truths)[:, None]


def sites(count, rng):
    """Each row's site, of uneven size and 400 rows in all on average, and a trait of its site."""
    site = np.arange(count).repeat(rng.integers(200 // count, 600 // count + 1, count))
    return site, lambda: rng.normal(size=count)[site]


def randomised_whole(count, rng):
    site, trait = sites(count, rng)
    x = rng.normal(size=len(site))
    t = site % 2
    table = {
        "site": site,
        "x": x,
        "t": t,
        "y": 0.5 * t + x + 0.6 * trait() + rng.normal(size=len(x)),
    }
    return figures(kg.effect(table, "x -> y; t -> y", "t", "y", groups="site"), 0.5)


def treated_within(count, rng):
    """The effect differs between sites."""
    site, trait = sites(count, rng)
    x = rng.normal(0.5 * trait())
    t = rng.binomial(1, expit(0.8 * x))
    y = rng.normal(t * (0.5 + 0.4 * trait()) + x + 0.6 * trait())
    table = {"site": site, "x": x, "t": t, "y": y}
    return figures(kg.effect(table, CONFOUNDED, "t", "y", groups="site"), 0.5)


def site_confounds(count, rng, dose=False):
    site, trait = sites(count, rng)
    quality = trait()
    x = rng.normal(size=len(site))
    pull = quality + 0.5 * x
    t = rng.normal(0.5 * pull) if dose else rng.binomial(1, expit(pull))
    table = {"site": site, "x": x, "t": t, "y": rng.normal(0.5 * t + x + 1.5 * quality)}
    question = (table, f"{CONFOUNDED}; site -> t; site -> y", "t", "y")
    if dose:
        return listed(kg.dose_response(*question, DOSES, groups="site"), 0.5 * DOSES)
    return figures(kg.effect(*question, groups="site"), 0.5)


def trait_confounds(count, rng):
    """Whole sites are treated, the more often the higher their measured trait."""
    site, trait = sites(count, rng)
    x = rng.normal(size=count)
    t = np.argsort(np.argsort(x + rng.logistic(size=count))) >= count // 2
    y = rng.normal(0.5 * t[site] + x[site] + 0.5 * trait())
    table = {"site": site, "x": x[site], "t": t[site], "y": y}
    found = kg.effect(table, CONFOUNDED, "t", "y", groups="site", columns={"x": kg.Continuous()})
    return figures(found, 0.5)


def events(intercept, scale, rng):
    def risk(x, t):
        return expit(intercept + 0.7 * x - 0.8 * t)

    x = rng.normal(size=600)
    t = rng.binomial(1, expit(0.6 * x))
    table = {"x": x, "t": t, "y": rng.binomial(1, risk(x, t))}
    control, treated = (risk(EVERYONE, t).mean() for t in (0, 1))
    truths = {
        "difference": treated - control,
        "ratio": treated / control,
        "odds": treated / (1 - treated) * (1 - control) / control,
    }
    return figures(kg.effect(table, CONFOUNDED, "t", "y", scale=scale), truths[scale])


def subgroups(scale, rng):
    """A skewed outcome, and subgroups of a half, a third and a sixth."""
    x = rng.normal(size=600)
    g = rng.choice(3, 600, p=[1 / 2, 1 / 3, 1 / 6])
    t = rng.binomial(1, expit(0.7 * x + 0.4 * (g - 1)))
    y = rng.gamma(4, np.exp(0.4 * x + 0.2 * g + 0.3 * t * g) / 4)
    table = pd.DataFrame({"x": x, "g": np.array(list("abc"))[g], "t": t, "y": y})
    found = kg.effect(table, f"{CONFOUNDED}; g -> t; g -> y", "t", "y", scale=scale, by="g")
    ratios = np.exp(0.3 * np.arange(3))
    differences = np.exp(0.08 + 0.2 * np.arange(3)) * (ratios - 1)
    return listed(found.by, ratios if scale == "ratio" else differences)


def dropout(binary, rng):
    """Some 35% lack their outcome, the more often the higher their mediator."""
    x = rng.normal(size=400)
    t = rng.binomial(1, expit(0.5 * x))
    m = rng.normal(t)
    y = rng.normal(m + 0.5 * x)
    truth = 1.0
    if binary:
        y = y > 0.5
        truth = np.mean(1.5 * EVERYONE + 1 > 0.5) - np.mean(1.5 * EVERYONE > 0.5)
    y = np.where(rng.logistic(size=400) < 1.5 * (m - 1.1), np.nan, y)
    table = {"x": x, "t": t, "m": m, "y": y}
    return figures(kg.effect(table, "x -> t -> m -> y; x -> y", "t", "y"), truth)


def gappy_confounder(rng):
    x = rng.normal(size=400)
    t = rng.binomial(1, expit(x))
    y = rng.normal(x + t * (1 + 0.5 * x))
    table = {"x": np.where(rng.logistic(size=400) < y - 2, np.nan, x), "t": t, "y": y}
    return figures(kg.effect(table, CONFOUNDED, "t", "y"), 1.0)


def survival_chance(x, t, at):
    """Weibull times whose hazards are not proportional."""
    return np.exp(-((at / np.exp(0.6 * x - 0.2 * x**2 + 0.4 * t)) ** (1.2 + 0.6 * t)))


def censored_trial(rng, whole=False, size=600):
    """Half are censored, the sooner the longer they would have lived, and more so if treated."""
    x = rng.normal(size=size)
    g = rng.binomial(1, expit(x))
    t = rng.binomial(1, expit(0.7 * x))
    times = np.exp(0.6 * x - 0.2 * x**2 + 0.4 * t) * rng.weibull(1.2 + 0.6 * t)
    ends = rng.exponential(np.exp(0.8 - 0.6 * x - 0.3 * t)).clip(max=3)
    if whole:  # in quarters, with a quarter's events seen before its censoring
        times, ends = np.ceil(4 * times), np.floor(4 * ends)
    return pd.DataFrame(
        {"x": x, "g": g, "t": t, "y": np.minimum(times, ends), "event": times <= ends}
    )


def horizon(scale, rng, by=None, whole=False, gaps=False):
    table = censored_trial(rng, whole)
    at = 4 if whole else 1.0
    if gaps:
        table["x"] = table["x"].mask(rng.random(len(table)) < 0.1 + 0.2 * table["t"])
    weights = np.ones((1, len(EVERYONE))) if by is None else expit(np.outer([-1, 1], EVERYONE))
    control, treated = (
        weights @ survival_chance(EVERYONE, t, 1.0) / weights.sum(1) for t in (0, 1)
    )
    truths = treated / control if scale == "ratio" else treated - control
    graph = CONFOUNDED + "; x -> g" * bool(by)
    found = kg.effect(table, graph, "t", "y", events={"y": "event"}, horizon=at, scale=scale, by=by)
    return listed(found.by, truths) if by else figures(found, truths[0])


def censored_median(rng):
    grid = np.linspace(0.3, 2, 171)
    curves = (survival_chance(EVERYONE[:20_000, None], t, grid).mean(axis=0) for t in (0, 1))
    control, treated = (np.interp(-0.5, -curve, grid) for curve in curves)
    found = kg.effect(
        censored_trial(rng), CONFOUNDED, "t", "y", events={"y": "event"}, quantile=0.5
    )
    return figures(found, treated - control)


def rate_ratio(rng):
    x = rng.normal(size=600)
    t = rng.binomial(1, expit(0.7 * x))
    years = rng.uniform(0.1, 3, 600) * np.exp(0.2 * x)
    y = rng.poisson(years * np.exp(0.5 * x - 0.4 * t - 0.5) * rng.gamma(3, 1 / 3, 600))
    table = {"x": x, "t": t, "y": y, "years": years}
    found = kg.effect(table, CONFOUNDED, "t", "y", exposure={"y": "years"}, scale="ratio")
    return figures(found, np.exp(-0.4))


DESIGNS = {
    **{
        f"{design.__name__}_{count}": partial(design, count)
        for design in (randomised_whole, treated_within, site_confounds, trait_confounds)
        for count in (10, 40)
    },
    "site_confounds_dose_10": partial(site_confounds, 10, dose=True),
    "site_confounds_dose_40": partial(site_confounds, 40, dose=True),
    "rare_difference": partial(events, -4.0, "difference"),
    "rare_ratio": partial(events, -4.0, "ratio"),
    "common_ratio": partial(events, -1.0, "ratio"),
    "common_odds": partial(events, -1.0, "odds"),
    "subgroup_difference": partial(subgroups, "difference"),
    "subgroup_ratio": partial(subgroups, "ratio"),
    "dropout": partial(dropout, False),
    "dropout_binary": partial(dropout, True),
    "gappy_confounder": gappy_confounder,
    "horizon_difference": partial(horizon, "difference"),
    "horizon_ratio": partial(horizon, "ratio"),
    "horizon_subgroups": partial(horizon, "difference", by="g"),
    "horizon_whole": partial(horizon, "difference", whole=True),
    "horizon_gaps": partial(horizon, "difference", gaps=True),
    "censored_median": censored_median,
    "rate_ratio": rate_ratio,
}


def measure(name, seed):
    warnings.simplefilter("ignore", kg.DataWarning)
    return DESIGNS[name](np.random.default_rng(seed))


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    print("| design | coverage | median error | spread | median half-width |\n" + "|---" * 5 + "|")
    for name in options.designs:
        tasks = [(name, seed) for seed in range(options.studies)]
        error, lower, upper = np.concatenate(common.run(measure, tasks, options.jobs)).T
        spread = np.subtract(*np.nanquantile(error, [0.84, 0.16], method="nearest")) / 2
        covered = np.mean((lower <= 0) & (upper >= 0))
        results = (covered, np.nanmedian(error), spread, np.median(upper - lower) / 2)
        print(f"| {name} |", *(f"{result:.3f} |" for result in results), flush=True)
