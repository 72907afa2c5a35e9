"""A learned node beside the built-in law that it imitates, in PyMC and NumPyro.

    python examples/benchmarks/hosts.py [--hosts pymc censored nutpie numpyro] [--prior]

Ten subjects give twenty Gumbel values each. The node is fitted to 20,000 simulations. Seconds are
those of the processor, and a compilation is timed apart from the sampling.
"""

import time
import warnings

import arviz as az
import common
import numpy as np
import pandas as pd
from networks import evidence, network

import kcef_graph as kg

SUBJECTS, TRIALS, SIMULATIONS, DRAWS = 10, 20, 20_000, 2000
SUBJECT = np.arange(SUBJECTS).repeat(TRIALS)
LIMIT = 1.5


def learned_node(rng):
    parents = pd.DataFrame(
        {"mu": rng.uniform(-5, 5, SIMULATIONS), "beta": rng.uniform(0.3, 3, SIMULATIONS)}
    )
    return kg.fit_conditional(parents, rng.gumbel(parents["mu"], parents["beta"]))


def pymc_model(fitted, values, is_censored):
    import pymc as pm

    from kcef_graph.bridges.pymc import dist, node

    with pm.Model() as model:
        mu = (pm.Normal("mean") + pm.HalfNormal("spread") * pm.Normal("z", size=SUBJECTS))[SUBJECT]
        beta = pm.Uniform("beta", 0.3, 3)
        if is_censored:
            law = dist(fitted, [mu, beta]) if fitted else pm.Gumbel.dist(mu, beta)
            pm.Censored("y", law, None, LIMIT, observed=np.minimum(values, LIMIT))
        elif fitted:
            node("y", fitted, [mu, beta], observed=values)
        else:
            pm.Gumbel("y", mu, beta, observed=values)
    return model


def by_pymc(fitted, values, is_censored=False):
    import pymc as pm

    with pymc_model(fitted, values, is_censored):
        step = pm.NUTS()
        pm.sample(1, tune=0, step=step, chains=1, progressbar=False)  # which compiles it
        yield
        run = pm.sample(
            DRAWS,
            step=step,
            chains=2,
            cores=1,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    yield run["posterior"], run["sample_stats"]["diverging"]


def by_nutpie(fitted, values):
    import nutpie

    compiled = nutpie.compile_pymc_model(pymc_model(fitted, values, False))
    yield
    run = nutpie.sample(
        compiled, draws=DRAWS, tune=1000, chains=2, cores=1, seed=0, progress_bar=False
    )
    yield run["posterior"], run["sample_stats"]["diverging"]


def by_numpyro(fitted, values):
    import jax
    import numpyro
    from numpyro import distributions as laws

    from kcef_graph.bridges.numpyro import dist

    def model():
        z = numpyro.sample("z", laws.Normal().expand([SUBJECTS]))
        mu = numpyro.sample("mean", laws.Normal()) + numpyro.sample("spread", laws.HalfNormal()) * z
        parents = [mu[SUBJECT], numpyro.sample("beta", laws.Uniform(0.3, 3))]
        numpyro.sample("y", dist(fitted, parents) if fitted else laws.Gumbel(*parents), obs=values)

    kernel = numpyro.infer.NUTS(model)
    state = kernel.init(jax.random.key(0), 1000, None, (), {})
    advance = lambda state, _: (own := kernel.sample(state, (), {}), (own.z, own.diverging))  # noqa: E731
    compiled = (
        jax.jit(lambda state: jax.lax.scan(advance, state, length=1000 + 2 * DRAWS)[1])
        .lower(state)
        .compile()
    )
    yield
    free, diverging = jax.block_until_ready(compiled(state))
    draws = jax.vmap(kernel.postprocess_fn((), {}))(free)
    yield {name: np.asarray(own)[None, 1000:] for name, own in draws.items()}, diverging[1000:]


HOSTS = {
    "pymc": by_pymc,
    "censored": lambda fitted, values: by_pymc(fitted, values, True),
    "nutpie": by_nutpie,
    "numpyro": by_numpyro,
}


def measured(host, fitted, values):
    """The draws of each parameter, the least ESS a second, compile seconds and divergences."""
    start, stages = time.process_time(), HOSTS[host](fitted, values)
    next(stages)
    compiled = time.process_time()
    posterior, diverging = next(stages)
    seconds = time.process_time() - compiled
    named = [np.asarray(posterior[name], float) for name in ("mean", "spread", "beta", "z")]
    draws = np.moveaxis(np.dstack(named), 2, 0)
    rate = min(float(az.ess(own)) for own in draws) / seconds
    return draws.reshape(len(draws), -1), rate, compiled - start, int(np.sum(diverging))


def prior_rate(curved):
    """The least ESS a second of PyMC's NUTS on a learned network, given three of its nodes."""
    import pymc as pm

    from kcef_graph.bridges.pymc import prior

    table, edges = network(10, curved)
    with pm.Model() as unobserved:
        prior(kg.fit(table, edges))
    with pm.observe(unobserved, evidence(table)):
        options = {"step": pm.NUTS(), "chains": 1, "progressbar": False, "random_seed": 0}
        pm.sample(1, tune=0, **options)
        start = time.process_time()
        posterior = pm.sample(DRAWS, tune=500, **options)["posterior"]
    seconds = time.process_time() - start
    return min(float(az.ess(own.values)) for own in posterior.data_vars.values()) / seconds


def main():
    parser = common.parser(__doc__, data=None)
    parser.add_argument("--hosts", nargs="*", default=list(HOSTS), choices=list(HOSTS))
    parser.add_argument("--prior", action="store_true", help="also NUTS on two whole networks")
    warnings.simplefilter("ignore")
    options, rng, rows = parser.parse_args(), np.random.default_rng(0), []
    values, fitted = rng.gumbel(rng.normal(0.5, 1, SUBJECTS)[SUBJECT], 1.2), learned_node(rng)
    for host in options.hosts:
        (exact, *built_in), (draws, *ours) = (measured(host, own, values) for own in (None, fitted))
        gap = np.max(np.abs(draws.mean(axis=1) - exact.mean(axis=1)) / exact.std(axis=1))
        pairs = [
            f"{a:.{digits}f} / {b:.{digits}f}"
            for a, b, digits in zip(ours, built_in, (0, 1, 0), strict=True)
        ]
        rows.append([host, pairs[0], ours[0] / built_in[0], *pairs[1:], gap])
    header = ["host", "ESS a second, ours / built in", "ratio", "compile seconds", "divergences"]
    common.print_table([*header, "largest gap in means, in sd"], rows, digits=2)
    if options.prior:
        rates = [prior_rate(curved) for curved in (False, True)]
        common.print_table(["linear network, ESS a second", "curved network"], [rates], digits=1)


if __name__ == "__main__":
    main()
