"""Unknowns that rows share: a stated regression beside PyMC, and a learned drift-diffusion model.

    python examples/benchmarks/shared_unknowns.py [--parts regression diffusion ...] [--sets 20]

The regression has 1,000 rows. PyMC runs with an empty compiler cache, and then again.
The diffusion's likelihood is learned from 20,000 simulations, and its posteriors from 200 trials
are held against the exact likelihood's. "delayed" adds an unknown time before the decision starts.
"calibration" runs `calibrate` on an exact model, and with a bias planted in its simulator.
Seconds are those of the processor.
"""

import os
import tempfile
import warnings
from functools import partial

import arviz as az
import common
import numpy as np
import pandas as pd
from scipy import special, stats

import kcef_graph as kg

ROWS = 1000
SIMULATIONS = 20_000
TRIALS = 200
FEW_TRIALS = 20
TIMED_SETS = 5
RUNS = 100
MANY_TRIALS = 1000
MANY_TRIALS_SETS = 4
MANY_TRIALS_TRUTH = {"drift": 0.75, "bound": 1.25, "delay": 0.4}
RANGES = {"drift": (-2.0, 2.0), "bound": (0.5, 2.0), "delay": (0.2, 0.6)}
GRID_POINTS = {"drift": 200, "bound": 150, "delay": 400}
ODD = np.arange(1, 80, 2)
SIGNS = (-1.0) ** (ODD // 2)


def timed(function, *arguments, **options):
    """With the seconds of any child process, such as a compiler."""
    start = sum(os.times()[:4])
    return function(*arguments, **options), sum(os.times()[:4]) - start


def by_kcef(table):
    model = kg.define(
        {
            "a": stats.norm(0, 5),
            "b": stats.norm(0, 5),
            "sigma": stats.halfnorm(0, 2),
            "x": stats.norm(),
            "y": kg.Law(lambda a, b, sigma, x: stats.norm(a + b * x, sigma)),
        }
    )
    return model.sample_chains(1000, given=table, shared=["a", "b", "sigma"], rng=0)


def by_pymc(table):
    import pymc as pm

    with pm.Model():
        mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * table["x"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=table["y"].to_numpy())
        idata = pm.sample(1000, chains=4, cores=1, random_seed=0, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
    return idata


def regression():
    import pymc  # noqa: F401  (so that its import is not timed)

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(1, 1, ROWS)})
    table["y"] = rng.normal(0.5 + 2 * table["x"], 1.5)
    rows = []
    for name, sampler in {"kcef-graph": by_kcef, "PyMC": by_pymc, "PyMC, cached": by_pymc}.items():
        idata, seconds = timed(sampler, table)
        draws = [idata["posterior"][own].values for own in ("a", "b", "sigma")]
        loo = az.loo(idata)
        elpd, penalty = (loo.elpd_loo, loo.p_loo) if az.__version__ < "1" else (loo.elpd, loo.p)
        moments = [f"{own.mean():.3f} ± {own.std():.3f}" for own in draws]
        rows.append([name, *moments, elpd, penalty, int(min(map(az.ess, draws))), seconds])
    common.print_table(["", "a", "b", "sigma", "elpd", "p_loo", "least ESS", "seconds"], rows)


def simulate(parameters, rng):
    """A walk starts midway between two bounds. Its time is drawn by inverting the exact cdf."""
    drift, bound = (parameters[name].to_numpy() for name in ("drift", "bound"))
    rates = ((drift * bound)[:, None] ** 2 + (np.pi * ODD) ** 2) / 2
    heights = 2 * np.pi * np.cosh(drift * bound / 2)[:, None] * SIGNS * ODD / rates
    low, high, chance = np.full(len(drift), 2e-3), np.full(len(drift), 10.0), rng.random(len(drift))
    for _ in range(30):
        middle = np.sqrt(low * high)
        is_early = np.vecdot(heights, np.exp(-rates * middle[:, None])) > chance
        low, high = np.where(is_early, middle, low), np.where(is_early, high, middle)
    is_upper = rng.random(len(drift)) < special.expit(drift * bound)
    seconds = np.asarray(parameters.get("delay", 0.0)) + bound**2 * middle
    return pd.DataFrame({"choice": np.where(is_upper, "upper", "lower"), "time": seconds})


def log_passage(times):
    """The log-density at one bound, with no drift and a width of 1 (Navarro and Fuss, 2009)."""
    with np.errstate(all="ignore"):
        u, k = times[..., None], ODD[:5]
        early = (SIGNS[:5] * k / 2 * np.exp(-(k**2 - 1) / (8 * u))).sum(axis=-1)
        early = np.log(early) - 1 / (8 * times) - 0.5 * np.log(2 * np.pi * times**3)
        late = np.log(np.pi * (SIGNS[:5] * k * np.exp(-((k * np.pi) ** 2) * u / 2)).sum(axis=-1))
    return np.where(times > 0, np.where(times < 0.3, early, late), -np.inf)


def exact_moments(trials, names):
    """The exact posterior's means and standard deviations, on a grid."""
    axes = {"delay": np.zeros(1)}
    for name in names:
        lower, upper = RANGES[name]
        upper = min(upper, trials["time"].min()) if name == "delay" else upper
        edges = np.linspace(lower, upper, GRID_POINTS[name] + 1)
        axes[name] = (edges[1:] + edges[:-1]) / 2
    times = trials["time"].to_numpy() - axes["delay"][:, None]
    passages = [(log_passage(times / a**2) - 2 * np.log(a)).sum(axis=1) for a in axes["bound"]]
    lead = np.where(trials["choice"] == "upper", 1, -1).sum()
    drift, bound, delay = np.ix_(axes["drift"], axes["bound"], axes["delay"])
    logs = np.array(passages) + lead * drift * bound / 2 - drift**2 * times.sum(axis=1) / 2
    weights, grids = special.softmax(logs), (drift, bound, delay)[: len(names)]
    means = np.array([(weights * grid).sum() for grid in grids])
    return means, np.sqrt([(weights * grid**2).sum() for grid in grids] - means**2)


def magnified_bias(model, names, rng):
    """The learned and the exact posterior's means, averaged over a few large data sets."""
    truth, found = pd.DataFrame([MANY_TRIALS_TRUTH] * MANY_TRIALS)[names], []
    for _ in range(MANY_TRIALS_SETS):
        trials = simulate(truth, rng)
        posterior = model.sample_chains(100, given=trials, shared=names, rng=rng)["posterior"]
        found.append([[posterior[name].mean() for name in names], *exact_moments(trials, names)])
    header = [f"{MANY_TRIALS} trials", "truth", "learned mean", "exact mean", "exact sd"]
    common.print_table(header, zip(names, truth.iloc[0], *np.mean(found, axis=0), strict=True), 3)


def diffusion(names, sets):
    priors = {name: stats.uniform(RANGES[name][0], np.ptp(RANGES[name])) for name in names}
    rng = np.random.default_rng(0)
    parameters = kg.define(priors).sample(SIMULATIONS + sets, sampler=kg.InverseCDF(), rng=rng)
    training = parameters[:SIMULATIONS]
    table = training.join(simulate(training, rng))
    model, fit_seconds = timed(kg.fit, table, "full", nodes=priors, n_jobs=1)
    gaps, covered, exact_covered, seconds = [], [], [], []
    for k, truth in enumerate(parameters[SIMULATIONS:].to_numpy()):
        trials = simulate(pd.DataFrame([truth] * TRIALS, columns=names), rng)
        idata, many = timed(model.sample_chains, given=trials, shared=names, rng=k)
        if k < TIMED_SETS:
            few = timed(model.sample_chains, given=trials[:FEW_TRIALS], shared=names, rng=k)[1]
            seconds.append([many, few])
        draws = np.array([idata["posterior"][name].values.ravel() for name in names])
        means, deviations = exact_moments(trials, names)
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=1)
        gaps.append((draws.mean(axis=1) - means) / deviations)
        covered.append((lower < truth) & (truth < upper))
        exact_covered.append(np.abs(truth - means) < stats.norm.isf(0.05) * deviations)
    columns = [np.sqrt(np.mean(np.square(gaps), axis=0)), *np.mean([covered, exact_covered], 1)]
    header = ["unknown", "gap in means, in sd", "90% coverage", "that of the exact likelihood"]
    common.print_table(header, zip(names, *columns, strict=True))
    many, few = np.median(seconds, axis=0)
    header = ["fit, seconds", f"{TRIALS} trials", f"{FEW_TRIALS} trials", "ratio"]
    common.print_table(header, [[fit_seconds, many, few, many / few]])
    magnified_bias(model, names, rng)
    print(model.calibrate(simulate, names, rows=TRIALS, runs=RUNS).round(2).to_string(), end="\n\n")


def shifted_readings(shift, parameters, rng):
    return {"y": rng.normal(parameters["mean"] + shift)}


def calibration():
    model = kg.define({"mean": stats.norm(0, 2), "y": kg.Law(lambda mean: stats.norm(mean, 1))})
    shown, rows = ["ok", "coverage_90", "bias", "rank_pvalue"], []
    for shift, count in [(0.0, 100), (0.05, 1), (0.05, 100)]:
        verdict = model.calibrate(partial(shifted_readings, shift), "mean", rows=count)
        rows.append([shift, count, *verdict.loc["mean", shown]])
    common.print_table(["planted shift", "rows", *shown], rows, digits=3)


def main():
    parts = ["regression", "diffusion", "delayed", "calibration"]
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--sets", type=int, default=20, help="data sets of trials (default: 20)")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    kg.fit(np.random.default_rng(0).normal(size=(50, 2))).sample_chains(10)  # loads the core
    if "regression" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
            regression()
    if "diffusion" in options.parts:
        diffusion(["drift", "bound"], options.sets)
    if "delayed" in options.parts:
        diffusion(list(RANGES), options.sets)
    if "calibration" in options.parts:
        calibration()


if __name__ == "__main__":
    main()
