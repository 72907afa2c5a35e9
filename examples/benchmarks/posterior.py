"""The least effective draws a second of `sample_chains` under evidence, preparation included.
Beside them are the seconds of `sample` for as many draws.

    python examples/benchmarks/posterior.py [--peers]

It uses only the public interface, so it runs against any release.
"""

import time
import warnings

import arviz as az
import common
import numpy as np
from networks import evidence, network

import kcef_graph as kg


def by_default(model, given, seed):
    return model.sample_chains(1000, given=given, rng=seed)


def by_emcee(model, given, seed):
    return model.sample_chains(500, given=given, sampler=kg.Emcee(), rng=seed)


def by_nuts(model, given, seed):
    import pymc as pm

    from kcef_graph.bridges.pymc import prior

    with pm.Model() as unobserved:
        prior(model)
    with pm.observe(unobserved, given):
        return pm.sample(500, tune=500, chains=1, random_seed=seed, progressbar=False)


def rate(sampler, model, given, seed):
    start = time.process_time()
    idata = sampler(model, given, seed)
    seconds = time.process_time() - start
    free = [name for name in model.columns if name not in given]
    return min(float(az.ess(idata["posterior"][name].values)) for name in free) / seconds


def sample_seconds(model, given, seed):
    start = time.process_time()
    model.sample(4000, given=given, rng=seed)
    return time.process_time() - start


def measure(nodes, curved, peers):
    warnings.simplefilter("ignore")
    table, edges = network(nodes, curved)
    model, given = kg.fit(table, edges), evidence(table)
    kg.fit(table[["x0"]]).sample_chains(10, rng=0)  # imports ArviZ
    ours = np.median([rate(by_default, model, given, seed) for seed in range(5)])
    seconds = np.median([sample_seconds(model, given, seed) for seed in range(3)])
    others = [rate(peer, model, given, 0) for peer in (by_emcee, by_nuts) if peers]
    return [f"{nodes} nodes, {'curved' if curved else 'linear'}", ours, f"{seconds:.2f}", *others]


if __name__ == "__main__":
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--peers", action="store_true", help="also emcee, and PyMC's NUTS")
    options = parser.parse_args()
    tasks = [(nodes, curved, options.peers) for nodes in (10, 30) for curved in (False, True)]
    header = ["network", "sample_chains", "sample", *["emcee", "NUTS"] * options.peers]
    common.print_table(header, common.run(measure, tasks, options.jobs), digits=1)
