"""What a plain run leaves out: the stress suite, downloads, and libraries that are missing."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

# A folder that cannot exist, so that a stray fetch fails before it reaches the network.
os.environ["RBM_DATA"] = str(Path(__file__, "no-data"))

# Triton's kernels run on the CPU, unless `run.py gpu` says otherwise.
os.environ.setdefault("TRITON_INTERPRET", "1")

# pytest collects an ignored folder all the same when it is named on the command line.
collect_ignore = ["tests/stress"]
# torch may have no CPU build to install, Triton needs Linux, and the others lack the newest Python.
_FILES = {
    "torch": ["*torch*"],
    "triton": ["*fused*"],
    "pgmpy": ["*pgmpy*"],
    "pyLDAvis": ["*pyldavis*"],
}
_MISSING = [name for name in _FILES if not find_spec(name)]
collect_ignore_glob = [f"*/{pattern}.py" for name in _MISSING for pattern in _FILES[name]]


def pytest_addoption(parser: pytest.Parser) -> None:
    """The other way to run the kernels."""
    meaning = "in each test, interpret each kernel for so many seconds before it runs compiled"
    parser.addoption("--interpret", type=float, default=0.0, metavar="SECONDS", help=meaning)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes() -> None:
    """Give each worker one thread for BLAS and torch, whose idle ones spin and starve the rest."""
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


def pytest_report_header() -> list[str]:
    """A line about each missing library. CI requires them."""
    return [f"{name} is not installed, so its tests are left out" for name in _MISSING]
