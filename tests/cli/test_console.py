import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import kcef_graph as kg

ROOT = Path(kg.__file__).parents[1]


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "kcef_graph", "sample", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "--given NAME=VALUE" in done.stdout
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "scipy", "networkx", "matplotlib", "arviz"}


def test_no_arguments_give_help_and_a_wrong_one_a_line(run):
    assert "Commands:" in run().out
    assert run("--version") == (0, f"kcef-graph {kg.__version__}\n", "")
    run("fit", "data.csv").assert_error("See `kcef-graph fit --help`", status=2)


def test_output_is_utf8_and_a_closed_pipe_is_quiet(model_file):
    fixed = ["--do", "dose=0", "--do", "mg/dL=0"]
    command = [sys.executable, "-m", "kcef_graph", "sample", model_file, "-n", "50000", *fixed]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, env=environment, cwd=ROOT, **pipes) as process:
        assert process.stdout.readline().decode().strip() == "dose,mg/dL,größe"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


def fail_while_writing(monkeypatch, failure):
    def write(frame, path, **options):
        Path(path).write_text("half")
        failure()

    monkeypatch.setattr(pd.DataFrame, "to_csv", write)
    Path("out.csv").write_text("old")


def assert_untouched():
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.csv": "old"}


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted."),
        (
            OSError(errno.ENOSPC, "No space left on device"),
            1,
            "Error: out.csv: No space left on device.",
        ),
        (MemoryError(), 1, "Error: There is not enough memory. Use fewer rows, or fewer --jobs."),
        (kg.DataError("two\nlines \x1b[2J"), 1, r"Error: two lines \x1b[2J"),
    ],
)
def test_a_failure_keeps_the_old_output(run, model_file, monkeypatch, error, status, message):
    def failure():
        raise error

    fail_while_writing(monkeypatch, failure)
    result = run("sample", model_file, "-n", 0, "-o", "out.csv")
    assert (result.status, result.err.strip()) == (status, message)
    assert_untouched()


def test_termination_keeps_the_old_output(run, model_file, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    fail_while_writing(monkeypatch, lambda: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None))
    with pytest.raises(SystemExit, match="143"):
        run("sample", model_file, "-n", 0, "-o", "out.csv")
    assert_untouched()
    assert signal.getsignal(signal.SIGTERM) is before


ON_A_FULL_DISK = """
import resource, sys
from kcef_graph._cli import main

model, data = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for name in ("out.nc", "out.csv", "out.parquet"):
    print(main(["sample", model, "-n", "100", "--sampler", "inverse-cdf", "-o", name]))
print(main(["fit", data, "--graph", "independent", "-o", "out.kcef"]))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_write_that_fails_names_the_file_and_keeps_the_old_one(model_file, data_file, tmp_path):
    old = dict.fromkeys(["out.nc", "out.csv", "out.parquet", "out.kcef"], "old")
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-B", "-c", ON_A_FULL_DISK, model_file, data_file]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert (done.returncode, done.stdout.split()) == (0, ["1"] * len(old)), done.stderr
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
    assert [line.split(": ")[1] for line in errors] == list(old)
    assert all("too large" in line for line in errors)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == old
