"""The real kernels' cache: filled by two processes at once, and with a read-only install."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from tests.stress.children import ROOT, child, output_of

ASK = """
import json, numpy as np, cardinf as ci
from numba.core import event
from cardinf._runtime.compiler import compile_eagerly
compile_eagerly()
with event.install_recorder("numba:compile") as compilations:
    answer = ci.Cardinality(np.log([1, 2, 7]), ci.exactly(2)).{}()
print(json.dumps([answer.tolist(), bool(compilations.buffer)]))
"""
ANSWERS = {"marginals": [9 / 23, 16 / 23, 21 / 23], "mode": [0, 1, 1]}
REQUIRE_READ_ONLY = """
import os, cardinf, cardinf.graph, rbm
assert cardinf.__file__.startswith(os.getcwd())
assert not os.access(cardinf.__path__[0], os.W_OK)
"""
FORK_WHILE_COMPILING = """
import multiprocessing, threading, cardinf as ci
from numba.core import event
from cardinf._runtime.compiler import compile_eagerly
compile_eagerly()

class Signal(event.Listener):
    def on_start(self, _): compiling.set()
    def on_end(self, _): pass

def ask():
    return ci.Cardinality([1, 2, 7], ci.exactly(2)).mode().tolist()

compiling = threading.Event()
event.register("numba:compile", Signal())
threading.Thread(target=ask).start()
compiling.wait()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(ask))
"""
REPEAT_THE_WARM_UP = """
import importlib, json, warnings
from numba.core import event
from cardinf._runtime.compiler import compile_eagerly
compile_eagerly()
from cardinf._warmup import PARTS

warnings.simplefilter("ignore")
with event.install_recorder("numba:compile") as compilations:
    for part in PARTS.values():
        for task in importlib.import_module(part).TASKS:
            task()
print(json.dumps([str(step.data["dispatcher"]) for _, step in compilations.buffer]))
"""
# Permissions bind root only once it has given up the right to override them.
OBEYING_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def had_to_compile(process, query):
    answer, has_compiled = json.loads(output_of(process))
    assert_allclose(answer, ANSWERS[query], rtol=0, atol=1e-10)
    return has_compiled


def test_two_cold_processes_fill_one_cache_for_a_third(tmp_path):
    def start():
        return child(ASK.format("marginals"), NUMBA_CACHE_DIR=tmp_path)

    with start() as first, start() as second:
        assert had_to_compile(first, "marginals")
        assert had_to_compile(second, "marginals")
    with start() as third:
        assert not had_to_compile(third, "marginals")


def test_all_that_the_compile_command_compiles_is_kept():
    subprocess.run([sys.executable, "-m", "cardinf", "compile"], check=True, timeout=1200)
    with child(REPEAT_THE_WARM_UP) as process:
        assert json.loads(output_of(process)) == []


def test_a_child_forked_while_another_thread_compiles(tmp_path):
    with child(FORK_WHILE_COMPILING, NUMBA_CACHE_DIR=tmp_path) as process:
        assert json.loads(output_of(process)) == ANSWERS["mode"]


@pytest.fixture
def read_only_install(tmp_path):
    folder = tmp_path / "site"
    for package in "cardinf", "rbm":
        shutil.copytree(
            ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    yield folder
    for path in paths:
        path.chmod(0o755)


@pytest.mark.parametrize("has_home", [True, False], ids=["writable home", "read-only home"])
def test_a_read_only_install(read_only_install, has_home, tmp_path):
    def compiles():
        with child(
            REQUIRE_READ_ONLY + ASK.format("mode"),
            wrapper=OBEYING_PERMISSIONS if os.geteuid() == 0 else (),
            folder=read_only_install,
            HOME=tmp_path if has_home else read_only_install,
            XDG_CACHE_HOME=None,
            NUMBA_CACHE_DIR=None,
        ) as process:
            return had_to_compile(process, "mode")

    assert [compiles(), compiles()] == [True, not has_home]
    assert not list(read_only_install.rglob("__pycache__"))
