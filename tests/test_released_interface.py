"""A program written against release 0.1.0, which every later release must run.

It passes every argument by the name and in the position that it had then. Results may gain columns
and functions may gain arguments; nothing here may be changed to suit a later release.
"""

import importlib
import io
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import entry_points

import arviz as az
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import kcef_graph as kg

require = importlib.import_module if os.environ.get("CI") else pytest.importorskip

EDGES = [("age", "dose"), ("dose", "response"), ("arm", "response"), ("dose", "visits")]
KINDS = {"visits": kg.Integer(lower=0, upper=None), "arm": kg.Categorical()}
COLUMNS = ["age", "arm", "dose", "response", "visits"]
QUICK = kg.KCEF.paper(1.0, 1.0, 0.01)
WORK = {"n_jobs": 1, "progress": False}

# A few draws are enough to call a function, though not to pass its checks of accuracy.
pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")


def trial(seed, rows):
    rng = np.random.default_rng(seed)
    age, arm = rng.normal(50, 10, rows), rng.choice(["control", "treated"], rows)
    dose = age / 25 + rng.normal(0, 0.4, rows)
    response = 2 * dose + (arm == "treated") + rng.normal(0, 0.5, rows)
    cells = [age, arm, dose, response, rng.poisson(5 * np.exp(dose / 2))]
    return pd.DataFrame(dict(zip(COLUMNS, cells, strict=True)))


TABLE, HELD_OUT = trial(0, 120), trial(1, 40)
PAIR = TABLE[["age", "dose"]]


@pytest.fixture(scope="module")
def model():
    return kg.fit(data=TABLE, graph=EDGES, columns=KINDS, estimator=None, rng=0, **WORK)


@pytest.fixture(scope="module")
def small():
    return kg.fit(PAIR)


@pytest.fixture(scope="module")
def paired():
    graph = nx.DiGraph([("age", "place")])
    graph.add_node("place", columns=["dose", "response"])
    return kg.fit(TABLE[:40], graph, estimator={"place": QUICK})


def has(table, names):
    return set(names.split()) <= set(table)


def test_names_and_kinds_of_error():
    assert has(
        kg.__all__,
        """HMC KCEF BaseDensity Between Categorical CauchyKernel Continuous DataError DataWarning
        Distribution Emcee ExtrapolationWarning GaussianKernel GraphError Integer InverseCDF Kernel
        Model ModelFileError Node NormalBase SamplingWarning StudentBase compare diagnose fit
        fit_conditional learn_graph load mmd relative_similarity""",
    )
    assert kg.__version__[0].isdigit()
    for error in (kg.DataError, kg.GraphError, kg.ModelFileError):
        assert issubclass(error, ValueError)
    for warning in (kg.DataWarning, kg.SamplingWarning, kg.ExtrapolationWarning):
        assert issubclass(warning, UserWarning)


def test_errors_and_warnings_keep_their_classes(model, tmp_path):
    (tmp_path / "notes").write_text("not a model")
    with pytest.raises(kg.ModelFileError):
        kg.load(tmp_path / "notes")
    with pytest.raises(kg.GraphError):
        kg.fit(PAIR, [("age", "dose"), ("dose", "age")])
    with pytest.raises(kg.DataError):
        model.logpdf(PAIR.assign(age="old"))
    with pytest.warns(kg.DataWarning):
        assert model.logpdf(TABLE[:1].assign(visits=-1)) < np.log(1e-6)
    with pytest.warns(kg.ExtrapolationWarning):
        model["dose"].given({"age": 500})
    with pytest.warns(kg.SamplingWarning):
        model.sample(300, sampler=kg.HMC(step_size=50.0, transitions=1, jumps=False), rng=0)


def test_settings_keep_their_fields_and_defaults():
    kernels = {"x_kernel": None, "y_kernel": None, "x_bandwidth": None, "y_bandwidth": None}
    choices = {"objective": "auto", "solver": "auto", "tuning": "auto", "rank": None, "base": None}
    numbers = {"warp": True, "noise": None, "regularization": None, "standardize": True}
    defaults = {
        kg.KCEF: kernels | choices | numbers,
        kg.HMC: {"steps": 5, "step_size": None, "transitions": None, "warmup": 10, "jumps": True},
        kg.Emcee: {"walkers": None, "warmup": 200, "thin": 10},
        kg.Continuous: {"lower": None, "upper": None, "atoms": ()},
        kg.Integer: {"lower": None, "upper": None},
        kg.Between: {"lower": None, "upper": None},
        kg.NormalBase: {"scale": 2.0},
        kg.StudentBase: {"df": 4.0},
    }
    for kind, fields in defaults.items():
        assert kind(**fields) == kind()
        assert {name: getattr(kind(), name) for name in fields} == fields
    assert kg.Continuous(0, 9, [1]) == kg.Continuous(lower=0, upper=9, atoms=(1,))
    assert kg.Integer(1, 5) == kg.Integer(lower=1, upper=5)
    assert kg.Between(1, 5) == kg.Between(lower=1, upper=5)
    assert kg.KCEF.paper(1, 2, 3, False, 0.1) == kg.KCEF.paper(
        x_bandwidth=1, y_bandwidth=2, regularization=3, standardize=False, noise=0.1
    )


@pytest.mark.parametrize(
    ("base", "law"), [(kg.NormalBase(3.0), stats.norm(0, 3)), (kg.StudentBase(5.0), stats.t(5))]
)
def test_bases(base, law):
    z = np.array([-1.0, 2.0])
    assert isinstance(base, kg.BaseDensity)
    found = [base.logpdf(z=z), base.cdf(z=z), base.sf(z=z), base.ppf(q=law.cdf(z))]
    np.testing.assert_allclose(found, [law.logpdf(z), law.cdf(z), law.sf(z), z])
    slope = (law.logpdf(z + 1e-5) - law.logpdf(z - 1e-5)) / 2e-5
    np.testing.assert_allclose(base.grad_logpdf(z=z), slope, rtol=1e-6)


def test_kernels():
    s, gaussian, cauchy = np.array([2.0]), kg.GaussianKernel(), kg.CauchyKernel()
    assert isinstance(gaussian, kg.Kernel)
    found = [gaussian.profile(s), gaussian.profile(s=s, order=1), cauchy.profile(s=s, order=1)]
    np.testing.assert_allclose(np.ravel(found), [1 / np.e, -0.5 / np.e, -1 / 9])


class OwnKernel:
    def profile(self, s, order=0):
        return np.exp(-s / 2) * (-0.5) ** order


class OwnBase:
    law = stats.norm(0, 2)
    logpdf, cdf, sf, ppf = law.logpdf, law.cdf, law.sf, law.ppf

    def grad_logpdf(self, z):
        return -z / 4


def test_a_kernel_and_a_base_of_ones_own():
    own = replace(QUICK, x_kernel=OwnKernel(), y_kernel=OwnKernel(), base=OwnBase())
    ours, theirs = (kg.fit(PAIR[:40], estimator=e).logpdf(PAIR[:5]) for e in (QUICK, own))
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize(
    "estimator",
    [
        kg.KCEF(objective="score", warp=False, noise=0.05),
        kg.KCEF(base=kg.StudentBase(), x_bandwidth=[1.0], y_bandwidth=1.0, tuning="likelihood"),
        kg.KCEF(x_kernel=kg.CauchyKernel(), y_kernel=kg.GaussianKernel(), solver="exact"),
        kg.KCEF(solver="low_rank", rank=12, regularization=0.01, tuning="score"),
        kg.KCEF.paper(10.0, 0.5, 0.01, standardize=False),
    ],
)
def test_estimators(estimator):
    rows = TABLE[:50]
    node = kg.fit_conditional(
        X=rows[["age"]],
        y=rows["dose"],
        columns={"dose": kg.Continuous()},
        estimator=estimator,
        rng=0,
    )
    assert node.given(HELD_OUT).logpdf(HELD_OUT["dose"]).mean() > -1.5


def test_conditionals_of_arrays():
    x, y = TABLE[["age", "dose"]].to_numpy()[:40], TABLE[["response", "visits"]].to_numpy()[:40]
    node = kg.fit_conditional(x, y[:, 0], estimator=QUICK)
    assert (node.name, node.parents, len(node.given(x))) == ("y", (0, 1), 40)
    assert kg.fit_conditional(None, x, estimator=QUICK).columns == ("y0", "y1")


def test_forms_of_table(tmp_path):
    rows = PAIR[:30]
    rows.to_csv(tmp_path / "t.csv", index=False)
    rows.to_csv(tmp_path / "t.tsv", index=False, sep="\t")
    rows.to_parquet(tmp_path / "t.parquet")
    rows.to_excel(tmp_path / "t.xlsx", index=False)
    forms = [rows.to_dict("list"), rows.to_numpy(), str(tmp_path / "t.csv"), *tmp_path.iterdir()]
    expected = kg.fit(rows, estimator=QUICK).logpdf(rows)
    for data in [*forms, require("polars").from_pandas(rows)]:
        np.testing.assert_allclose(kg.fit(data, estimator=QUICK).logpdf(data), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("graph", "nodes", "edges"),
    [("full", 3, 3), ("markov", 3, 2), ("independent", 3, 0), ("joint", 1, 0), ("learn", 3, 2)],
)
def test_graph_keywords(graph, nodes, edges):
    fitted = kg.fit(TABLE[["age", "dose", "response"]], graph, estimator=QUICK)
    assert (len(fitted.graph), len(fitted.graph.edges)) == (nodes, edges)


def test_learn_graph():
    limits = {"required": [("age", "dose")], "forbidden": [("age", "response")], "max_parents": 1}
    graph = kg.learn_graph(data=TABLE, **limits, columns=KINDS, rng=0, **WORK)
    assert isinstance(graph, nx.DiGraph)
    assert graph.has_edge("age", "dose")
    assert not graph.has_edge("age", "response")
    assert max(degree for _, degree in graph.in_degree) == 1


def test_what_a_model_holds(model):
    assert isinstance(model, kg.Model)
    assert (model.columns, sorted(model)) == (tuple(COLUMNS), COLUMNS)
    assert set(model.graph.edges) == set(EDGES)
    node, summary = model["response"], model.summary()
    assert isinstance(node, kg.Node)
    assert (node.name, node.columns) == ("response", ("response",))
    assert set(node.parents) == {"arm", "dose"}
    assert has(summary, "type lower upper atoms levels parents rows incomplete_rows")
    assert has(summary, "gain bandwidths settings")
    assert summary.index.name == "node"
    assert list(summary.loc["visits", ["type", "lower", "rows"]]) == ["integer", 0, 120]
    assert list(summary.loc[["age", "arm"], "type"]) == ["continuous", "categorical"]
    assert list(summary.loc["dose", "bandwidths"]) == ["age"]


def test_scoring_saving_and_pickling(model, tmp_path):
    total, terms = model.logpdf(data=HELD_OUT, **WORK), model.logpdf(HELD_OUT, by_node=True)
    assert isinstance(total, np.ndarray)
    np.testing.assert_allclose(terms[COLUMNS].sum(axis=1), total)
    model.save(path=tmp_path / "m.kcef")
    for copy in (kg.load(path=str(tmp_path / "m.kcef")), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.logpdf(HELD_OUT), total)


def test_sampling(model):
    query = {"do": {"dose": 2.0}, "given": {"arm": "treated", "age": kg.Between(55, None)}}
    draws = model.sample(n=30, **query, sampler=kg.InverseCDF(), rng=0, **WORK)
    assert list(draws.dtypes.items()) == list(TABLE.dtypes.items())
    assert len(draws.query("dose == 2 and arm == 'treated' and age >= 55")) == 30
    sampler = kg.HMC(steps=4, step_size=0.5, transitions=4, warmup=5, jumps=True)
    first, second = (model.sample(5, sampler=sampler, rng=np.random.default_rng(1)) for _ in "ab")
    pd.testing.assert_frame_equal(first, second)
    assert (model.sample(5, do={"dose": lambda dose: dose - 100}, rng=0)["dose"] < 0).all()
    assert (model.intervene(do={"visits": 3}).sample(5)["visits"] == 3).all()


def test_chains_and_their_diagnosis(model):
    query = {"do": {"visits": 3}, "given": None, "sampler": kg.HMC()}
    idata = model.sample_chains(draws=50, chains=2, **query, rng=0, **WORK)
    assert dict(idata.posterior["dose"].sizes) == {"chain": 2, "draw": 50}
    assert json.loads(idata.posterior["arm"].attrs["levels"]) == ["control", "treated"]
    per_node = "node_cdf node_acceptance_rate node_step_size node_energy_error node_diverging"
    overall = "lp energy diverging acceptance_rate step_size n_steps energy_error"
    assert has(idata.sample_stats.data_vars, f"{per_node} {overall}")
    assert "node" in idata.sample_stats["node_cdf"].dims
    assert "site" in idata.fixed_parents["value"].dims
    verdict = kg.diagnose(idata=idata)
    assert has(verdict, "ok reason method cdf_distance cdf_pvalue r_hat ess")
    assert has(verdict, "acceptance_rate step_size divergences")
    assert (verdict["ok"].dtype, verdict.loc["dose", "method"]) == (bool, "ancestral")


def test_a_posterior_by_emcee(small):
    sampler = kg.Emcee(walkers=16, warmup=5, thin=1)
    idata = small.sample_chains(16, given={"dose": 2.0}, sampler=sampler, rng=0)
    assert idata.posterior["age"].shape == (4, 16)
    assert list(kg.diagnose(idata).loc[["age", "dose"], "method"]) == ["chain", "given"]


def test_questions_about_rows(model):
    rows = HELD_OUT[:4]
    for dose in (3.0, [3.0] * 4, lambda dose: dose + 1):
        changed = model.counterfactual(data=rows, do={"dose": dose}, rng=0)
        pd.testing.assert_series_equal(changed["age"], rows["age"])
        assert (changed["response"] > rows["response"]).all()
    filled = model.impute(data=rows.assign(response=np.nan), rng=0, progress=False)
    assert filled["response"].notna().all()
    explained = model.explain(data=rows)
    assert has(explained, "logpdf tail_probability surprise extrapolating")
    assert explained.index.names == ["row", "node"]
    checked = model.check(data=HELD_OUT, rng=0)
    assert has(checked, "rows log_likelihood pit_distance pit_pvalue coverage_50 coverage_90")
    assert checked.loc["dose", "rows"] == 40


def test_a_distribution(model):
    law = model["dose"].given(parents={"age": [45, 55]})
    assert isinstance(law, kg.Distribution)
    assert len(law) == 2
    low, high = law.interval(confidence=0.8)
    np.testing.assert_allclose([law.cdf(y=low), law.sf(y=high)], 0.1, atol=1e-4)
    np.testing.assert_allclose(law.ppf(q=0.5), law.median())
    np.testing.assert_allclose(law.pdf(y=2.0), np.exp(law.logpdf(y=2.0)))
    np.testing.assert_allclose(law.mean(), [1.8, 2.2], atol=0.2)
    np.testing.assert_allclose(law.std() ** 2, law.var())
    assert (law.grad_logpdf(y=high) < 0).all()
    assert law.pdf(np.ones((3, 1))).shape == (3, 2)
    assert [region.shape[1] for region in law.hdr(level=0.9)] == [2, 2]
    assert law.sample(size=(3, 4), sampler=kg.InverseCDF(), rng=0).shape == (3, 4, 2)
    assert law.sample().shape == (2,)
    assert model["arm"].given().pdf("treated") == pytest.approx(0.5, abs=0.15)


def test_a_vector_node(paired):
    law = paired["place"].given([45, 55])
    draws = law.sample(3, rng=0)
    assert paired["place"].columns == ("dose", "response")
    assert draws.shape == law.grad_logpdf(draws).shape == (3, 2, 2)
    assert law.logpdf(draws).shape == (3, 2)


def test_comparisons(small):
    apart, rows = kg.fit(PAIR, "independent"), HELD_OUT[["age", "dose"]]
    ranking = kg.compare(models={"apart": apart, "linked": small}, data=rows, **WORK)
    assert list(ranking.index) == ["linked", "apart"]
    assert has(ranking, "log_likelihood standard_error difference difference_error")
    options = {"bandwidth": 10.0, "columns": {"age": kg.Continuous()}, "draws": 100, "rng": 0}
    assert kg.mmd(a=rows, b=small, **options) < kg.mmd(rows, PAIR + 20)
    result = kg.relative_similarity(data=rows, a=PAIR + 20, b=small, **options)
    assert result.pvalue < 0.01
    assert result.statistic > result.standard_error > 0


def test_plots(model, paired):
    from kcef_graph import plots

    assert kg.plots is plots
    figure, axes = plt.subplots(4, 2)
    (a, b), (c, d), grid = axes[0], axes[1], axes[2:]
    held = {"at": {"arm": "treated"}, "ax": a, "rng": 0}
    assert plots.conditional(node=model["response"], parent="dose", data=TABLE, **held) is a
    assert plots.conditional(paired["place"], "age", TABLE[:40], column="response", ax=b) is b
    assert plots.graph(model=model, ax=c) is c
    assert plots.calibration(model=model, data=HELD_OUT, nodes=["dose"], ax=d, rng=0) is d
    shown = {"columns": ["age", "dose"], "draws": HELD_OUT, "axes": grid, "rng": 0}
    assert plots.pairs(model=model, data=TABLE, **shown)[1, 0] is grid[1, 0]
    assert all(ax.has_data() for ax in (a, b, d, grid[1, 0]))
    plt.close(figure)
    plt.close(plots.graph(nx.DiGraph(EDGES)).figure)


def test_dask(small):
    dask, dd = require("dask"), require("dask.dataframe")
    frame = dd.from_pandas(PAIR, npartitions=2)
    query = {"do": {"dose": 2.0}, "given": {"age": 50.0}, "sampler": kg.InverseCDF()}
    with dask.config.set(scheduler="synchronous"):
        assert kg.fit(frame, estimator=QUICK).columns == ("age", "dose")
        np.testing.assert_allclose(small.logpdf(frame).compute(), small.logpdf(PAIR), atol=1e-5)
        draws = small.sample_partitions(n=10, partition_rows=5, **query, rng=0)
        assert (draws.npartitions, draws.compute().to_numpy().tolist()) == (2, [[50, 2]] * 10)


def test_the_emcee_bridge(small):
    from kcef_graph.bridges.emcee import log_prob_fn

    joint, posterior = log_prob_fn(small), log_prob_fn(model=small, given={"dose": 2.0})
    np.testing.assert_allclose(joint(PAIR.to_numpy()), small.logpdf(PAIR), atol=1e-5)
    assert (posterior.columns, posterior.ndim) == (("age",), 1)
    assert posterior(np.array([50.0])) > posterior(np.array([70.0]))


def test_the_pymc_bridge(small):
    pm, pytensor = require("pymc"), require("pytensor")
    from kcef_graph.bridges.pymc import node, prior

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        with pm.Model() as one:
            node(name="taken", fitted_node=small["dose"], parents={"age": 50}, observed=[2.0])
        found = one.compile_logp()({})
        with pm.Model():
            assert set(prior(model=small)) == {"age", "dose"}
    assert found == pytest.approx(small["dose"].given(50).logpdf(2.0)[0], abs=1e-5)


def test_the_dowhy_bridge(small):
    gcm = require("dowhy.gcm")
    from kcef_graph.bridges import dowhy

    scm = dowhy.to_scm(model=small, estimator=QUICK)
    assert isinstance(scm, gcm.InvertibleStructuralCausalModel)
    x, y = TABLE[["age"]].to_numpy(), TABLE["dose"].to_numpy()
    root = dowhy.KCEFRootMechanism(estimator=QUICK, kind=kg.Continuous(), rng=0)
    root.fit(X=x)
    assert root.draw_samples(num_samples=3).shape == (3, 1)
    child = dowhy.KCEFMechanism(estimator=QUICK, kind=kg.Continuous(), rng=0)
    child.fit(X=x, Y=y)
    noise = child.estimate_noise(target_samples=y, parent_samples=x)
    again = child.evaluate(parent_samples=x, noise_samples=noise)
    np.testing.assert_allclose(again[:, 0], y, atol=1e-3)
    assert child.draw_noise_samples(num_samples=3).shape == (3, 1)
    assert isinstance(child.node, kg.Node)
    label = dowhy.KCEFLabelMechanism(estimator=None, rng=0)
    label.fit(x, TABLE["arm"].to_numpy())
    assert label.estimate_probabilities(parent_samples=x).shape == (120, 2)
    assert label.get_class_names(class_indices=np.array([1, 0])) == ["treated", "control"]


def test_the_sklearn_bridge():
    require("sklearn")
    from kcef_graph.bridges.sklearn import KCEFDensity, KCEFRegressor

    X, y = TABLE[["age"]], TABLE["dose"]
    regressor = KCEFRegressor(estimator=None, target=kg.Continuous(), random_state=0).fit(X=X, y=y)
    law = regressor.predict_distribution(X=X)
    assert isinstance(regressor.node_, kg.Node)
    np.testing.assert_allclose(regressor.predict(X=X, return_std=True), [law.mean(), law.std()])
    np.testing.assert_allclose(regressor.logpdf(X=X, y=y), law.logpdf(y))
    quantiles = regressor.predict_quantiles(X=X, quantiles=[0.1, 0.9])
    np.testing.assert_allclose(regressor.predict_interval(X=X, confidence=0.8), quantiles)
    assert regressor.predict_quantiles(X).shape == (120, 3)
    assert regressor.score(X, y) > 0.3
    options = {"columns": {"age": kg.Continuous()}, "estimator": QUICK, "random_state": 0}
    density = KCEFDensity(graph="markov", **options, n_jobs=1).fit(X=PAIR, y=None)
    assert isinstance(density.model_, kg.Model)
    assert density.score(X=PAIR, y=None) == pytest.approx(density.score_samples(X=PAIR).mean())
    assert density.sample(n_samples=3, random_state=0).shape == (3, 2)


@pytest.fixture
def shell(model, paired, tmp_path, monkeypatch, capsys):
    """Runs the installed command's entry point, in a folder that holds two models and tables."""
    monkeypatch.chdir(tmp_path)
    model.save("trial.kcef")
    paired.save("paired.kcef")
    TABLE.to_csv("trial.csv", index=False)
    HELD_OUT.to_csv("held-out.csv", index=False)
    [script] = entry_points(group="console_scripts", name="kcef-graph")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["kcef-graph", *line.split()])
        with pytest.raises(SystemExit) as stop:
            sys.exit(script.load()())
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed.err
        return printed.out

    return run


def parsed(text):
    return pd.read_csv(io.StringIO(text))


def test_the_module_is_a_command():
    command = [sys.executable, "-m", "kcef_graph", "--version"]
    assert kg.__version__ in subprocess.check_output(command, text=True)


def test_help_and_exit_statuses(shell):
    assert has(shell("-h").split(), "demo fit report sample score")
    assert "--graph" in shell("fit --help")
    shell("score trial.csv trial.csv", status=1)
    shell("sample", status=2)


def test_the_demo_command(shell):
    assert "r_hat" in shell("demo --out shown --seed 1 --no-progress")
    assert has(os.listdir("shown"), "demo.png demo.nc demo.csv demo.kcef")


def test_the_fit_command(shell):
    rain = np.maximum(TABLE["dose"] - 2, 0)
    TABLE.assign(rain=rain).drop(columns=["dose", "response"]).to_csv("rain.csv", index=False)
    kinds = "--column arm=categorical --column visits=integer,lower=0,upper=99"
    kinds += " --column rain=continuous,lower=0,atom=0"
    line = f"fit rain.csv -o m --graph independent {kinds} --ignore age --seed 1 -j 1 --progress"
    assert "visits" in shell(line)
    summary = kg.load("m").summary()
    assert set(summary.index) == {"arm", "visits", "rain"}
    assert (summary.loc["visits", "upper"], summary.loc["rain", "atoms"]) == (99, (0,))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("edges.csv", "age,arm\n"),
        ("arrows.txt", "age -> arm\n"),
        ("graph.dot", "digraph { age -> arm }"),
        ("graph.graphml", "\n".join(nx.generate_graphml(nx.DiGraph([("age", "arm")])))),
    ],
    ids=["edge list", "arrows", "DOT", "GraphML"],
)
def test_graph_files(shell, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    shell(f"fit held-out.csv --output m --graph {name} --jobs 1 --no-progress")
    assert list(kg.load("m").graph.edges) == [("age", "arm")]


def test_the_sample_command(shell):
    assert parsed(shell("sample trial.kcef")).shape == (1000, 5)
    line = "sample trial.kcef -n 9 --seed 1 --sampler inverse-cdf -j 1 --no-progress"
    dose = parsed(shell(line))["dose"]
    for change, expected in {
        "=2": 2,
        "*=1.2": dose * 1.2,
        "+=1": dose + 1,
        "-=1": dose - 1,
    }.items():
        np.testing.assert_allclose(parsed(shell(f"{line} --do dose{change}"))["dose"], expected)
    for ages, ends in {"40..45": (40, 45), "60..": (60, np.inf), "..40": (-np.inf, 40)}.items():
        draws = parsed(shell(f"{line} --given arm=treated --given age={ages}"))
        assert (draws["age"].between(*ends) & (draws["arm"] == "treated")).all()
    draws = parsed(shell("sample paired.kcef --rows 8 --do place=2,4.5 --sampler emcee --seed 1"))
    assert draws[["dose", "response"]].to_numpy().tolist() == [[2, 4.5]] * 8


def test_the_sample_command_writes_files(shell):
    line = "sample trial.kcef -n 40 --seed 1 --sampler hmc --jobs 1 --progress"
    for output in ("-o d.csv", "-o d.tsv", "--output d.parquet", "-o d.nc --chains 2"):
        shell(f"{line} {output}")
    for draws in (pd.read_csv("d.csv"), pd.read_table("d.tsv"), pd.read_parquet("d.parquet")):
        assert (list(draws), len(draws)) == (COLUMNS, 40)
    assert az.from_netcdf("d.nc").posterior["dose"].shape == (2, 20)


def test_the_score_command(shell, model):
    expected = model.logpdf(HELD_OUT)
    printed = shell("score trial.kcef held-out.csv -o - -j 1 --progress")
    np.testing.assert_allclose(parsed(printed)["logpdf"], expected, atol=1e-5)
    shell("score trial.kcef held-out.csv --by-node --output s.csv --jobs 1 --no-progress")
    np.testing.assert_allclose(pd.read_csv("s.csv")[COLUMNS].sum(axis=1), expected, atol=1e-5)


def test_the_report_command(shell, small, tmp_path):
    small.save("small.kcef")
    shell("report small.kcef held-out.csv -o r.html --seed 1 -j 1 --no-progress")
    assert "dose" in (tmp_path / "r.html").read_text(encoding="utf-8")
    # Reaching the missing model shows that the long spellings were understood.
    shell("report missing.kcef held-out.csv --output r.html --jobs 1 --progress", status=1)
