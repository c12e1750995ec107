"""What a user sees while the kernels compile, and the command that compiles them ahead."""

import gc
import io
import subprocess
import sys

import numba
import pytest

import cardinf as ci
from cardinf._runtime.codegen import waiting
from cardinf._runtime.compiler import routine
from cardinf._runtime.progress import Bar
from tests.processes import python


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


def compile_something(decorator):
    inner = decorator(lambda value: value + 1)
    assert numba.njit(lambda value: inner(value))(1) == 2


@pytest.fixture
def clock(monkeypatch):
    """Any compiling is too long."""
    monkeypatch.setattr(waiting, "_PATIENCE", 0.0)
    monkeypatch.setattr(waiting._clock, "_spent", 0.0)


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(("stream", "notices"), [(Terminal, 1), (Cell, 1), (io.StringIO, 0)])
def test_a_person_is_told_once_and_a_log_never(stream, notices, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    compile_something(routine)
    compile_something(routine)
    assert sys.stderr.getvalue().count("python -m cardinf compile") == notices
    assert gc.isenabled()


@pytest.mark.usefixtures("clock")
def test_other_peoples_functions_bring_no_notice(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    compile_something(numba.njit)
    assert not sys.stderr.getvalue()


def test_a_bar_starts_after_its_first_step():
    with Bar("Work", 3, file=(stream := io.StringIO())) as bar:
        seen = [stream.getvalue() for _ in bar.track(range(3))]
    assert not seen[0]
    assert "1/3" in seen[1]
    assert "3/3" in stream.getvalue()


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", *arguments], capture_output=True, text=True, check=False
    )


@pytest.mark.slow
@pytest.mark.parametrize("package", ["cardinf", "rbm"])
def test_version(package):
    assert command(package, "--version").stdout == f"cardinf {ci.__version__}\n"


def test_an_unknown_part_is_named():
    result = command("cardinf", "compile", "graphs")
    assert result.returncode == 2
    assert "no part is called graphs; choose from graph, core" in result.stderr


def test_compile_refuses_when_nothing_can_be_compiled(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    result = command("cardinf", "compile")
    assert result.returncode == 1
    assert "unset NUMBA_DISABLE_JIT" in result.stderr


@pytest.mark.slow
def test_nothing_compiles_after_the_command():
    result = command("cardinf", "compile", "core")
    assert result.stdout == "Compiled: core.\n"
    assert "100%" in result.stderr
    code = """
import numpy as np, cardinf as ci
from numba.core import event
from cardinf._runtime.compiler import compile_eagerly
compile_eagerly()
with event.install_recorder("numba:compile") as compiled:
    for dtype in np.float32, np.float64:
        for n, k, spread in (5, 2, 1), (300, 8, 20), (300, 90, 1), (300, 90, 1e4):
            x = np.random.default_rng(0).normal(0, spread, (3, n)).astype(dtype)
            for potential in ci.at_most(k), np.sin, lambda c: -((c - k) ** 2):
                d = ci.Cardinality(x, potential)
                d.marginals(), d.log_marginals(), d.messages(), d.max_messages(), d.entropy()
                d.log_partition(), d.count_log_pmf(), d.count_log_prob(ci.at_most(1))
                d.log_prob(d.sample(rng=0)), d.mode(), d.covariance([0, 1]), d.kl_divergence(d)
                d.marginals_vjp(x), d.marginals_vjp(np.ones(n)), d.marginals_vjp(x, wrt="potential")
print([record.data["dispatcher"] for _, record in compiled.buffer][:1])
"""
    assert python(code) == "[]\n"
