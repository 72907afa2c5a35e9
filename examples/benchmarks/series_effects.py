"""The mean outcome under a sustained treatment, where past outcomes drive the treatment.

python examples/benchmarks/series_effects.py
"""

import argparse

import numpy as np
import pandas as pd
from scipy import special

import kcef_graph as kg

WEEKS = 8
DRAWS = 10_000
GRAPH = "pressure[-1] -> pressure; dose[-1] -> pressure; pressure -> dose; dose[-1] -> dose"
ORDER = {"time": "week", "groups": "patient"}


def simulate(patients, bend, rng, sustained=None):
    """A high pressure brings a dose, which by `bend` works best where the pressure is high."""
    pressure, dose, weeks = rng.normal(size=patients), np.zeros(patients), []
    for week in range(WEEKS):
        if week:
            relief = dose * (0.6 + bend * np.tanh(pressure))
            pressure = 0.3 + 0.7 * pressure - relief + 0.5 * rng.standard_t(8, patients)
        dose = (rng.random(patients) < special.expit(1.5 * pressure + dose - 0.5)) * 1
        dose = dose if sustained is None else np.full(patients, sustained)
        columns = {"patient": range(patients), "week": week, "pressure": pressure, "dose": dose}
        weeks.append(pd.DataFrame(columns))
    return pd.concat(weeks, ignore_index=True)


def last_pressure(model):
    paths = model.forecast(None, WEEKS, DRAWS, do={"dose": 1}, sampler=kg.InverseCDF(), rng=0)
    return paths["pressure"].xs(WEEKS - 1, level="week").mean()


def regression(table, is_adjusted):
    """Of the last pressure on all earlier doses, and perhaps on the earlier pressures too."""
    wide = table.pivot(index="patient", columns="week")
    doses, pressures = wide["dose"].to_numpy(), wide["pressure"].to_numpy()
    others = pressures[:, :-1] if is_adjusted else pressures[:, :0]
    x = np.column_stack([np.ones(len(wide)), doses[:, :-1], others])
    slopes, squares = np.linalg.lstsq(x, pressures[:, -1])[:2]
    at = np.r_[np.ones(WEEKS), others.mean(axis=0)]
    variance = squares[0] / (len(x) - len(at)) * at @ np.linalg.solve(x.T @ x, at)
    return at @ slopes, np.sqrt(variance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--patients", type=int, default=400)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--bend", type=float, default=0.3)
    options = parser.parse_args()
    treated = simulate(400_000, options.bend, np.random.default_rng(10**6), sustained=1)
    truth = treated.loc[treated["week"] == WEEKS - 1, "pressure"].mean()
    records = []
    for seed in range(options.tables):
        table = simulate(options.patients, options.bend, np.random.default_rng(seed))
        for name, graph in (("named graph", GRAPH), ("keyword graph", "full")):
            model = kg.fit(table, graph, **ORDER, n_jobs=1)
            replicates = list(
                map(last_pressure, model.bootstrap(table, options.replicates, n_jobs=1))
            )
            records.append((name, last_pressure(model), np.std(replicates, ddof=1)))
        records.append(("regression on the doses", *regression(table, False)))
        records.append(("and on the pressures", *regression(table, True)))
    found = pd.DataFrame(records, columns=["method", "estimate", "error"])
    found["within two errors"] = (found["estimate"] - truth).abs() < 2 * found["error"]
    print(f"truth {truth:.3f}")
    by_method = found.groupby("method", sort=False)
    print(by_method.mean().assign(deviation=by_method["estimate"].std()).round(3).to_string())


if __name__ == "__main__":
    main()
