"""The reproduce command, on stand-in data."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from rbm.__main__ import _main
from rbm._experiments.msr import protocol
from rbm._experiments.reproduce import NAMES
from rbm._experiments.runner import data, provenance
from rbm._experiments.runner.study import Study

pytestmark = pytest.mark.slow
N_FIGURES = {"carbm-sparsity": 1, "carbm-topics": 1, "msr-figures": 5}


@pytest.fixture(autouse=True)
def stand_ins(data_folder, monkeypatch):
    monkeypatch.setenv("RBM_DATA", str(data_folder))
    yield
    data._load.cache_clear()


@pytest.fixture
def reproduce(tmp_path):
    def run(name, *options, out=tmp_path):
        _main(["reproduce", name, "--quick", "--out", str(out), *options])
        return json.loads(max(out.glob("*.json"), key=lambda p: p.stat().st_mtime).read_bytes())

    return run


@pytest.fixture
def few_rows(monkeypatch):
    monkeypatch.setattr(Study, "n_rows", 200)


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("store/[!.]*")}


@pytest.mark.usefixtures("few_rows")
@pytest.mark.parametrize("name", NAMES)
def test_each_experiment_writes_its_result_and_says_how(name, reproduce, tmp_path, capsys):
    document, printed = reproduce(name), capsys.readouterr()
    assert printed.out.startswith("Shortened run")
    assert "| --- |" in printed.out
    assert re.search(r"pretrain 1 of \d+", printed.err)
    assert ("(generated)" in printed.out) == ('"generated": true' in json.dumps(document))
    assert (tmp_path / f"{name}-quick.json").exists()
    assert document["seconds"] > 0
    for step in document["steps"]:
        assert step["commit"] == document["commit"] == provenance.commit()
        assert {"data", "layers", "seed"} <= set(step["settings"])
    pictures = list(tmp_path.glob("*.png"))
    assert len(pictures) == N_FIGURES.get(name, 0)
    assert all(plt.imread(picture).std() > 0.05 for picture in pictures)


def test_a_killed_run_resumes_to_the_same_result(reproduce, tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, "-m", "rbm", "reproduce", "msr-usps", "--quick", "--out", killed]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 120
        while len(stamps(killed)) < 10 and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
    finished = stamps(killed)
    assert len(finished) >= 10
    assert not list(killed.glob("*.json"))
    result = reproduce("msr-usps", out=killed)["result"]
    assert finished.items() < stamps(killed).items()
    get_reusable_executor().shutdown()  # workers left by another test have its environment
    assert result == reproduce("msr-usps", "--jobs", "2", out=whole)["result"]
    assert np.mean(result["errors"]["MSR"]["clean"]) < 0.8


def test_tables_share_their_fits(reproduce, tmp_path):
    first = reproduce("msr-mnist")["result"]["errors"]
    before = stamps(tmp_path)
    second = reproduce("msr-layers")["result"]["errors"]
    assert (second["No layer"], second["All three"]) == (first["None"], first["MSR"])
    new_layers = [name for name in stamps(tmp_path).keys() - before if re.match("pre.*npz", name)]
    assert len(new_layers) == 3


@pytest.mark.usefixtures("few_rows")
@pytest.mark.parametrize("name", ["msr-newsgroups", "msr-cifar10"])
def test_the_search_tests_only_what_validation_chose(name, reproduce, monkeypatch, capsys):
    monkeypatch.setattr(protocol, "_COEFFICIENTS", (1e-4, 0.5))
    monkeypatch.setattr(protocol, "_ALPHAS", (0.5,))
    document = reproduce(name, "--search")
    errors, tested = {}, set()
    for step in document["steps"]:
        layer, result = step["settings"]["layers"][0], step["result"]
        penalty = layer["l1"], layer["l2"], layer["mask_alpha"]
        if "validation_errors" in result:
            errors.setdefault(penalty, min(result["validation_errors"]))
        elif "validation_error" in result:
            errors.setdefault(penalty, result["validation_error"])
        elif "n_test" in result:
            tested.add(penalty)
    grid = [(l1, l2, 0.5) for l1 in (1e-4, 0.5) for l2 in (1e-4, 0.5)]
    chosen = tuple(document["result"]["penalties"]["MSR"].values())
    assert errors[chosen] == min(errors[penalty] for penalty in grid)
    assert tested.intersection(grid) == {chosen}
    assert "| Penalty | λ₁" in capsys.readouterr().out


def test_original_tasks_are_fetched_and_never_replaced(
    reproduce, data_folder, tmp_path, monkeypatch, capsys
):
    assert not reproduce("carbm-sparsity", "--original")["result"]["data"]["generated"]
    assert "generated" not in capsys.readouterr().out
    data._load.cache_clear()
    monkeypatch.setenv("RBM_DATA", str(shutil.copytree(data_folder, tmp_path / "data")))
    (tmp_path / "data" / "convex.npz").write_bytes(b"PK")
    with pytest.raises(SystemExit, match=r"convex\.npz is damaged"):
        reproduce("carbm-sparsity", "--original", out=tmp_path / "other")


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_a_damaged_file_in_the_store_is_named_with_its_cure(suffix, reproduce, tmp_path):
    result = reproduce("carbm-sparsity", "--original")["result"]
    for path in (damaged := list(tmp_path.glob(f"store/pretrain*.{suffix}"))):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(SystemExit, match=rf"pretrain-\w+\.{suffix} is damaged; delete it"):
        reproduce("carbm-sparsity", "--original")
    for path in damaged:
        path.unlink()
    assert reproduce("carbm-sparsity", "--original")["result"] == result


def test_a_missing_matplotlib_is_noticed_before_any_training(reproduce, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit, match=r"\[plot\]"):
        reproduce("msr-figures")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist"], "msr-mnist"),
        (["carbm-topics", "--search"], "--search applies only to"),
        (["msr-usps", "--original"], "--original applies only to"),
        (["msr-usps", "--jobs", "0"], "at least 1"),
    ],
)
def test_bad_arguments(arguments, message, reproduce, capsys):
    with pytest.raises(SystemExit):
        reproduce(*arguments)
    assert message in capsys.readouterr().err


def test_a_scheduler_runs_the_fits(reproduce, client, data_folder, tmp_path):
    client.run(lambda: os.environ.update(RBM_DATA=str(data_folder)))
    spread = reproduce("msr-usps", "--scheduler", client.scheduler.address)
    assert client.run(lambda: "rbm._experiments.runner.steps" in sys.modules).popitem()[1]
    here = reproduce("msr-usps", out=tmp_path / "here")
    assert [step["settings"] for step in spread["steps"]] == [s["settings"] for s in here["steps"]]
    assert spread["result"] == here["result"]
