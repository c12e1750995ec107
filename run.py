"""Set up a virtual environment for this checkout if need be, and run a task in it.

    python3 run.py demo | notebooks | test | gpu | lint | docs | benchmark | tables [arguments]

The environment is `.venv`, or the folder named by CARDINF_VENV. That of `gpu` is `build/gpu`, since
it needs another build of torch.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
DEVICE_TESTS = " ".join(f"tests/cardinf/adapters/test_torch_{x}.py" for x in ("fused", "tensors"))
# Each task's extras, and its commands. Arguments go to the last of them.
TASKS = {
    "demo": ("plot", ["python -m rbm demo"]),
    # It serves the whole checkout, since the notebooks link to the docs.
    "notebooks": ("notebooks", ["jupyter lab --LabApp.default_url=/lab/tree/notebooks"]),
    "test": ("test", ["python -m pytest"]),
    "gpu": ("test,torch", [f"python -m pytest {DEVICE_TESTS}", "python -m benchmarks.devices"]),
    "lint": ("lint,plot", ["ruff check", "ruff format --check", "lint-imports --no-logo", "mypy"]),
    "docs": ("docs", ["python -m sphinx --fail-on-warning --fresh-env --quiet docs build/docs"]),
    "benchmark": ("benchmark", ["python -m benchmarks"]),
    "tables": ("plot", ["python -m benchmarks.pages"]),
}
# Each worker starts on its own stretch of the tests, so few kernels are compiled twice.
DEFAULT_ARGUMENTS = {"test": ["-n=auto", "--maxprocesses=4", "--dist=worksteal", "-m", "not slow"]}
# On Linux a plain "torch" is a CUDA build of several gigabytes, which "+cpu" cannot match.
TORCH = "torch==2.13.0" + "+cpu" * (sys.platform == "linux")
# It interprets and builds the GPU kernels without a GPU, and needs nothing else.
TRITON = ["triton==3.9.0"] * (sys.platform == "linux")
TASKS_WITH_TORCH = {"test", "benchmark"}


def call(*command: object, on_failure: str = "") -> None:
    """Run a command in the checkout, and exit if it fails."""
    status = subprocess.call([str(part) for part in command], cwd=ROOT)
    if status:
        sys.exit(on_failure or status)


def prepare(extras: str, default: Path, *, wants_torch: bool) -> Path:
    """Install the checkout with some extras unless that is done, and return its Python."""
    folder = Path(os.environ.get("CARDINF_VENV", default)).resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    state = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = folder / f"installed-{extras}-{state[:12]}"
    if not (stamp.exists() and python.exists()):
        print(f"Installing into {folder}; this takes a minute, once.", flush=True)
        cure = "Could not make a virtual environment. On Debian or Ubuntu, install python3-venv."
        call(sys.executable, "-m", "venv", folder, on_failure=cure)
        call(python, "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]")
        install_torch = [python, "-m", "pip", "install", "--quiet", TORCH, *TRITON, "pyro-ppl"]
        if wants_torch and subprocess.call(install_torch, stderr=subprocess.DEVNULL):
            print(f"pip found no {TORCH}; to test it, install torch, Triton and Pyro in {folder}.")
        stamp.touch()
    return python


def main() -> None:
    """Run the task named on the command line."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip could check)
        sys.exit("cardinf needs Python 3.11 or newer; run this file with one.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extras, commands = TASKS[sys.argv[1]]
    folder = ROOT / ".venv"
    if sys.argv[1] == "gpu":
        if not shutil.which("nvidia-smi"):
            sys.exit("No NVIDIA GPU was found. `run.py test` tests the kernels without one.")
        folder, os.environ["TRITON_INTERPRET"] = ROOT / "build" / "gpu", "0"
    python = prepare(extras, folder, wants_torch=sys.argv[1] in TASKS_WITH_TORCH)
    *first, last = map(str.split, commands)
    last += sys.argv[2:] or DEFAULT_ARGUMENTS.get(sys.argv[1], [])
    for program, *arguments in [*first, last]:
        call(python.parent / program, *arguments)


if __name__ == "__main__":
    main()
