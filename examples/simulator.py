"""The whole job with a simulator: learn its likelihood, check it, infer, and simulate again.

The g-and-k law is easy to draw from, and has no density in closed form. Its four parameters set the
location, scale, skew and tails of the 100 readings that share them.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import kcef_graph as kg
from kcef_graph import plots

SIMULATIONS = 5000
READINGS = 100
TRUTH = {"location": 3.0, "scale": 1.0, "skew": 1.0, "tails": 0.3}
PRIORS = {
    "location": stats.uniform(0, 6),
    "scale": stats.uniform(0.3, 2.7),
    "skew": stats.uniform(-2, 4),
    "tails": stats.uniform(0, 0.6),
}
SHARED = list(PRIORS)
rng = np.random.default_rng(0)


def simulate(parameters, rng):
    """One reading beside each row of parameters."""
    location, scale, skew, tails = parameters[SHARED].to_numpy().T
    z = rng.standard_normal(len(parameters))
    shape = (1 + 0.8 * np.tanh(skew * z / 2)) * (1 + z**2) ** tails
    return parameters.assign(reading=location + scale * shape * z)


def draws_of(idata):
    return pd.DataFrame({name: idata["posterior"][name].values.ravel() for name in SHARED})


readings = simulate(pd.DataFrame([TRUTH] * READINGS), rng)[["reading"]]

# The first round serves any readings, so it can be checked all over the prior.
simulations = simulate(kg.define(PRIORS).sample(SIMULATIONS, rng=rng), rng)
model = kg.fit(simulations, "full", nodes=PRIORS)
verdict = model.calibrate(simulate, SHARED, rows=READINGS, runs=50)
print(verdict.round(2).to_string())
plots.calibration(verdict).figure.savefig("calibration.png")
first = draws_of(model.sample_chains(SIMULATIONS // 4, given=readings, shared=SHARED, rng=rng))

# The second spends its simulations where these readings point. The priors are stated and only the
# likelihood is learned, so the parameters may come from anywhere, and need no weights.
simulations = pd.concat([simulations, simulate(first, rng)], ignore_index=True)
model = kg.fit(simulations, "full", nodes=PRIORS)
idata = model.sample_chains(500, given=readings, shared=SHARED, rng=rng)
print(kg.diagnose(idata)[["ok", "r_hat", "ess"]])

rounds = {"first": first, "second": draws_of(idata)}
print(pd.concat({name: draws.agg(["mean", "std"]) for name, draws in rounds.items()}).round(2))
print("truth:", TRUTH)
print(az.loo(idata))

checks = model.predictive(readings, 50, posterior=idata, rng=rng)
(az.plot_ppc if az.__version__ < "1" else az.plot_ppc_dist)(checks.sel(draw=slice(0, 19)))
plt.savefig("predictive.png")
