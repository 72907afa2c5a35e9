import networkx as nx
import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._cli.assignments import evidence, interventions, kinds

LABELLED = [1, "1", ("a", 2), "a", "a=b", "größe", "-x", "n+", " padded "]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    columns = {name: ["b=c", "c", "1..2"] * 10 for name in LABELLED}
    columns |= {name: rng.normal(size=30) for name in ("x", "u", "v")}
    columns["flag"] = [True, False] * 15
    columns["size"] = pd.Categorical(list("SML") * 10, list("SML"), ordered=True)
    graph = nx.DiGraph()
    graph.add_nodes_from([*LABELLED, "x", "flag", "size", ("uv", {"columns": ["u", "v"]})])
    return kg.fit(columns, graph, estimator=kg.KCEF.paper(1.0, 1.0, 0.1))


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("1=c", 1, "c"),
        ("'1'=c", "1", "c"),
        ("('a', 2)=c", ("a", 2), "c"),
        ('("a",2)=c', ("a", 2), "c"),
        ("a=b=c", "a=b", "c"),
        ("'a'=b=c", "a", "b=c"),
        ("gro\u0308ße=c", "größe", "c"),
        ("-x=c", "-x", "c"),
        ("n+=c", "n+", "c"),
        (" padded =c", " padded ", "c"),
        ("a=1..2", "a", "1..2"),
        ("x = -1e-2", "x", -0.01),
        ("flag=true", "flag", True),
        ("uv=1,-2", "uv", [1, -2]),
    ],
)
@pytest.mark.parametrize("read", [interventions, evidence])
def test_any_name_and_value(model, read, text, name, value):
    assert read([text], model) == {name: value}


@pytest.mark.parametrize(
    ("text", "ends"),
    [("x=-2..-1", (-2, -1)), ("x=0.5..", (0.5,)), ("u=..1e3", (None, 1e3)), ("size=M..", ("M",))],
)
def test_ranges(model, text, ends):
    assert list(evidence([text], model).values()) == [kg.Between(*ends)]


@pytest.mark.parametrize(("text", "result"), [("x*=3", 300), ("x+=50", 150), ("x-=0.5", 99.5)])
def test_changes_do_not_overflow(model, text, result):
    assert interventions([text], model)["x"](pd.Series([100], dtype="int8")).item() == result


@pytest.mark.parametrize(
    ("read", "texts", "message"),
    [
        (interventions, ["x"], "--do x: Write it as NAME=VALUE"),
        (interventions, ["sise=M"], "Did you mean 'size'"),
        (interventions, ["x=high"], "needs a finite number, not 'high'"),
        (interventions, ["x*=nan"], "'nan' is not a finite number"),
        (interventions, ["flag="], "--do flag=: .*'flag'"),
        (interventions, ["x=1", "x=2"], "named twice"),
        (interventions, ["size*=2"], "is categorical"),
        (interventions, ["uv=1"], "Give 2 values"),
        (evidence, ["x>=1"], "--given x>=1: Write a range"),
        (evidence, ["x<1"], "Write a range"),
        (evidence, ["x=1...5"], "Write a range"),
        (evidence, ["x=.."], "Write a range"),
        (evidence, ["x=a..b"], "'a' is not a finite number"),
    ],
)
def test_mistakes(model, read, texts, message):
    with pytest.raises(kg.DataError, match=message):
        read(texts, model)


def test_column_types():
    texts = ["a=b=continuous,lower=0,atom=0,atom=5", "n=Integer, upper=9", "c=categorical"]
    assert kinds(texts, ["a=b", "n", "c"]) == {
        "a=b": kg.Continuous(lower=0, atoms=[0, 5]),
        "n": kg.Integer(upper=9),
        "c": kg.Categorical(),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n=float", "one of categorical, integer, continuous"),
        ("n=integer,atom=0", "may come lower=X, upper=X, but not 'atom=0'"),
        ("n=integer,lower=0.5", "whole bounds"),
    ],
)
def test_bad_column_types(text, message):
    with pytest.raises(kg.DataError, match=f"--column {text}: .*{message}"):
        kinds([text], ["n"])
