"""The kernel cache, on a small package whose kernel calls into other folders."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
SOURCES = {
    "limits/step.py": "STEP, OTHER = 1, 2\n",
    "maths/callee.py": """
from cardinf._runtime.compiler import routine
from ..limits.step import (
    STEP,
)

@routine
def callee(x):
    return x + STEP
""",
    "route/caller.py": """
from cardinf._runtime.compiler import kernel
from ..maths import callee

@kernel
def caller(x):
    return callee.callee(x)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    for name, source in SOURCES.items():
        path = tmp_path / "toy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        for folder in path.parents[:2]:
            (folder / "__init__.py").touch()
    return tmp_path / "toy"


def start(package, argument="1", before="pass", patience=0):
    code = f"""
import sys, numba; sys.path.insert(0, {str(package.parent)!r}); {before}
from cardinf._runtime import dispatch
dispatch.Kernel.patience = {patience}
from toy.route.caller import caller
print(caller({argument}), len(caller.stats.cache_hits))
"""
    return subprocess.Popen([sys.executable, "-B", "-c", code], stdout=subprocess.PIPE, text=True)


def finish(process):
    """The result, and whether it came from the cache."""
    result, hits = process.communicate(timeout=300)[0].split()
    return result, hits == "1"


def test_only_a_change_to_what_a_kernel_uses_is_compiled_again(package):
    assert finish(start(package)) == ("2", False)
    (package / "limits/step.py").write_text("STEP, OTHER = 1, 3\n")
    (package / "maths/callee.py").write_text("# moved down\n" + SOURCES["maths/callee.py"])
    assert finish(start(package)) == ("2", True)
    (package / "limits/step.py").write_text("STEP = 5\n")
    assert finish(start(package)) == ("6", False)
    (package / "maths/callee.py").write_text(SOURCES["maths/callee.py"].replace("x +", "x -"))
    assert finish(start(package)) == ("-4", False)
    assert len(list(package.rglob("*.nbc"))) == 1


def test_a_large_callee_is_kept_once_and_called_by_name(package):
    apart = "import cardinf._runtime.codegen.linking as linking; linking.LEAST_UNIT = 0"
    assert finish(start(package, before=apart)) == ("2", False)
    [callee] = (package / "maths").rglob("*.nbc")
    assert finish(start(package, before=apart)) == ("2", True)
    callee.unlink()
    assert finish(start(package, before=apart)) == ("2", True)
    assert callee.exists()


def test_source_that_changed_after_the_import_is_not_interpreted(package):
    path = package / "maths/callee.py"
    edit = f"import toy.route.caller; open({str(path)!r}, 'w').write('')"
    assert finish(start(package, before=edit, patience=1)) == ("2", False)


def test_cold_processes_can_fill_the_cache_at_once(package):
    for is_cached in False, True:
        processes = [start(package, "1"), start(package, "1.5")]
        assert [finish(process) for process in processes] == [("2", is_cached), ("2.5", is_cached)]


def flip_a_bit(code):
    at = code.index(b"\x7fELF" if sys.platform == "linux" else b"caller") + 100
    return code[:at] + bytes([code[at] ^ 1]) + code[at + 1 :]


def test_damaged_machine_code_is_compiled_again(package):
    finish(start(package))
    [path] = package.rglob("*.nbc")
    sound = path.read_bytes()
    for damaged in flip_a_bit(sound), sound[:512] + bytes(4096) + sound[4608:], b"":
        path.write_bytes(damaged)
        assert finish(start(package)) == ("2", False)
    assert finish(start(package)) == ("2", True)


def test_a_free_threaded_python_has_files_of_its_own(package):
    finish(start(package))
    assert finish(start(package, before="sys.abiflags = 'dt'")) == ("2", False)
    assert finish(start(package)) == ("2", True)


def test_a_file_has_a_short_name(package):
    finish(start(package))
    [path] = package.rglob("*.nbc")
    assert len(path.name) <= 42


def block_the_folders(package, monkeypatch):
    (package / "route/__pycache__").touch()  # a file blocks the folder even for root
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)


def leave_no_room_for_a_name(package, monkeypatch):
    """The folder can be made and probed, but a kernel's path in it passes the system's limit."""
    length = os.pathconf(package, "PC_PATH_MAX") - 50
    folder = (str(package) + ("/" + "x" * 100) * (length // 100))[:length]
    monkeypatch.setenv("NUMBA_CACHE_DIR", folder)


@pytest.mark.parametrize("obstruct", [block_the_folders, leave_no_room_for_a_name])
def test_code_that_is_not_kept_is_reported_once_and_fails_the_command(
    package, monkeypatch, capfd, obstruct
):
    obstruct(package, monkeypatch)
    assert finish(start(package, "caller(1.5)")) == ("3.5", False)
    assert finish(start(package, "int(caller(1.5))")) == ("3", False)
    assert capfd.readouterr().err.count("Set NUMBA_CACHE_DIR") == 2  # once for each process

    (package / "tasks.py").write_text(
        "from .route.caller import caller\nTASKS = [lambda: caller(1)]"
    )
    code = """
from cardinf import _warmup
_warmup.PARTS["toy"] = "toy.tasks"
_warmup._run_task("toy", 0)
"""
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    result = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert "RuntimeError: cardinf cannot keep its compiled code" in result.stderr
