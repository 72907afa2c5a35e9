"""A hierarchy of subjects in PyMC, whose likelihood is learned from a drift-diffusion simulator.

Evidence drifts between two bounds, and the one that it reaches first is the choice. This model has
an exact likelihood too (Navarro and Fuss, 2009), so the two posteriors are printed side by side.
It needs the `pymc` extra.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import kcef_graph as kg
from kcef_graph.bridges.pymc import node

SUBJECTS = 6
TRIALS = 50
SIMULATIONS = 20_000
STEP = 5e-4
rng = np.random.default_rng(0)


def simulate(drift, bound):
    """Walks from midway between the bounds. One in steps overshoots, so the bounds are moved in."""
    reach = bound / 2 - 0.5826 * np.sqrt(STEP)
    evidence, steps, active = np.zeros(len(drift)), np.zeros(len(drift)), np.arange(len(drift))
    while active.size:
        evidence[active] += rng.normal(drift[active] * STEP, np.sqrt(STEP))
        steps[active] += 1
        active = active[np.abs(evidence[active]) < reach[active]]
    time = STEP * (steps + rng.uniform(-0.5, 0.5, len(steps)))
    return pd.DataFrame({"drift": drift, "bound": bound, "upper": evidence > 0, "time": time})


priors = {"drift": stats.uniform(-3, 6), "bound": stats.uniform(0.6, 1.6)}
simulations = simulate(*(prior.rvs(SIMULATIONS, random_state=rng) for prior in priors.values()))
model = kg.fit(simulations, "full", nodes=priors)

subject = np.arange(SUBJECTS).repeat(TRIALS)
trials = simulate(rng.normal(0.8, 0.5, SUBJECTS)[subject], np.full(len(subject), 1.4))
upper, time = trials["upper"].to_numpy(), trials["time"].to_numpy()


def learned(drift, bound):
    parents = {"drift": drift, "bound": bound, "upper": upper}
    node("upper", model["upper"], parents, observed=upper)
    node("time", model["time"], parents, observed=time)


def exact(drift, bound):
    """By the series for short times, with enough terms for the longest here."""
    scaled, odd = time / bound**2, np.arange(1, 16, 2)[:, None]
    terms = (-1.0) ** (odd // 2) * odd / 2 * pm.math.exp(-(odd**2) / (8 * scaled))
    passage = terms.sum(axis=0) / pm.math.sqrt(2 * np.pi * scaled**3) / bound**2
    pull = np.where(upper, 1, -1) * drift * bound / 2 - drift**2 * time / 2
    pm.Potential("trials", pm.math.log(passage) + pull)


def posterior(likelihood):
    with pm.Model():
        mean, spread = pm.Normal("mean", 0, 0.8), pm.HalfNormal("spread", 0.5)
        drift = pm.Deterministic("drift", mean + spread * pm.Normal("z", size=SUBJECTS))
        likelihood(drift[subject], pm.Uniform("bound", *model["time"].ranges["bound"]))
        idata = pm.sample(500, tune=500, chains=2, cores=1, random_seed=0, progressbar=False)
    draws = {name: idata["posterior"][name].values for name in ("mean", "spread", "bound")}
    draws |= {f"drift {k}": idata["posterior"]["drift"].values[..., k] for k in range(SUBJECTS)}
    return {name: f"{own.mean():.2f} ± {own.std():.2f}" for name, own in draws.items()}


print(pd.DataFrame({"learned": posterior(learned), "exact": posterior(exact)}))
