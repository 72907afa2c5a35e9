import io
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    def assert_error(self, text, status=1):
        assert (self.status, self.out) == (status, "")
        assert self.err.startswith("Error: ")
        assert self.err.count("\n") == 1
        assert text in self.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the program in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return Result(main(list(map(str, arguments))), *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def cli_table():
    rng = np.random.default_rng(0)
    dose = rng.normal(size=60)
    return pd.DataFrame(
        {
            "dose": dose,
            "mg/dL": 2 * dose + rng.normal(0, 0.3, 60),
            "größe": rng.choice(["=1+1", "klein", "大"], 60),
        }
    )


@pytest.fixture(scope="session")
def data_file(cli_table, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "data.csv"
    cli_table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def model_file(cli_table, data_file):
    graph = nx.DiGraph([("dose", "mg/dL")])
    graph.add_node("größe")
    kg.fit(cli_table, graph).save(path := data_file.with_name("model.kcef"))
    return path
