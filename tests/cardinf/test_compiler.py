"""The kernel cache, on a small package that is compiled through a copy of the decorators."""

import shutil
import subprocess
import sys

import pytest

from cardinf._kernels import cache, compiler

CALLEE = "from .compiler import routine\n@routine\ndef callee(x):\n    return x + {}\n"
CALLER = """
from .callee import callee
from .compiler import kernel

@kernel
def caller(x):
    return callee(x)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    folder = tmp_path / "toy"
    folder.mkdir()
    for module in cache, compiler:
        shutil.copy(module.__file__, folder)
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def start(package, argument="1"):
    code = f"from toy.caller import caller; print(caller({argument}), len(caller.stats.cache_hits))"
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code], cwd=package.parent, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    """The result, and whether it came from the cache."""
    result, hits = process.communicate(timeout=300)[0].split()
    return result, hits == "1"


def test_a_changed_callee_is_recompiled_over_a_warm_cache(package):
    assert finish(start(package)) == ("2", False)
    assert finish(start(package)) == ("2", True)
    (package / "callee.py").write_text(CALLEE.format(5))
    assert finish(start(package)) == ("6", False)
    assert len(list(package.rglob("*.nbc"))) == 1


def test_cold_processes_can_fill_the_cache_at_once(package):
    for is_cached in False, True:
        processes = [start(package, "1"), start(package, "1.5")]
        assert [finish(process) for process in processes] == [("2", is_cached), ("2.5", is_cached)]


def test_a_damaged_cache_file_is_replaced(package):
    finish(start(package))
    next(package.rglob("*.nbc")).write_bytes(b"damaged")
    assert finish(start(package)) == ("2", False)


def test_kernels_run_without_a_writable_folder(package, monkeypatch):
    (package / "__pycache__").touch()  # a file blocks the folder even for root
    monkeypatch.setenv("XDG_CACHE_HOME", str(package / "__pycache__"))
    assert finish(start(package)) == ("2", False)
    assert not list(package.rglob("*.nbc"))
