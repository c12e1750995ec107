"""The project as users get it, in fresh environments away from the checkout. Needs an index."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PACKAGES = "cardinf", "rbm"
LITTER = [
    "cardinf/_kernels/chain/__pycache__/queries.marginals-1.py311.nbi",
    "cardinf/_kernels/chain/__pycache__/queries.marginals-1.py311.1.nbc",
    ".hypothesis/constants/0",
    ".venv/pyvenv.cfg",
    "filters.png",
    "reproductions/store/pretrain-0.npz",
]


def run(*command, cwd):
    """The output of a command that must succeed, and cannot see the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-5000:]}\n{done.stderr[-5000:]}"
    return done.stdout


def fresh_python(folder, *requirements):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    python = folder / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    run(python, "-m", "pip", "install", "--no-compile", *requirements, cwd=folder)
    return python


def tracked_files(folder):
    return set(run("git", "ls-files", "-z", cwd=folder).split("\0")) - {""}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the tracked files as they are now, with what a used checkout gathers."""
    folder = tmp_path_factory.mktemp("source")
    for name in [*tracked_files(ROOT), *LITTER]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name in LITTER:
            (folder / name).write_text("litter")
        else:
            shutil.copy(ROOT / name, folder / name)
    settings = "-c", "user.name=test", "-c", "user.email=test@example.com"
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *settings, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    """Both are built from the checkout. A wheel built from the sdist would be spared its litter."""
    folder = tmp_path_factory.mktemp("dist")
    python = fresh_python(folder, "build")
    run(python, "-m", "build", "--sdist", "--wheel", "--outdir", folder, source, cwd=folder)
    return folder


def test_the_wheel_holds_the_packages_and_nothing_else(dist):
    [wheel] = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == {n for n in tracked_files(ROOT) if n.partition("/")[0] in PACKAGES}
    expected = {"METADATA", "RECORD", "WHEEL", "licenses/LICENSE"}
    assert {name.partition("/")[2] for name in metadata} == expected


def test_the_sdist_holds_the_tracked_files_and_nothing_else(dist):
    [sdist] = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == tracked_files(ROOT) | {"PKG-INFO"}


def run_demo(python, folder):
    output = run(python, "-m", "rbm", "demo", cwd=folder)
    assert float(re.search(r"Held-out accuracy.*: ([\d.]+)%", output)[1]) > 90
    origin = run(python, "-c", "import rbm; print(rbm.__file__)", cwd=folder)
    assert Path(origin.strip()).is_relative_to(folder)
    return output


def test_the_demo_runs_from_the_wheel_with_no_extra(dist, tmp_path):
    python = fresh_python(tmp_path, *dist.glob("*.whl"))
    assert "No picture" in run_demo(python, tmp_path)


def test_the_demo_runs_from_a_git_address(source, tmp_path):
    address = source.as_uri().replace("file://", "file://localhost")  # older pips need a host
    python = fresh_python(tmp_path, f"cardinf[plot] @ git+{address}")
    run_demo(python, tmp_path)
    assert (tmp_path / "filters.png").read_bytes().startswith(b"\x89PNG")
    code = "from rbm._experiments.runner.provenance import commit; print(commit())"
    assert run(python, "-c", code, cwd=tmp_path) == run("git", "rev-parse", "HEAD", cwd=source)


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    extras = PROJECT["optional-dependencies"]
    for_users = [line for extra in ("dask", "jax", "plot", "torch") for line in extras[extra]]
    requirements = [Requirement(line) for line in PROJECT["dependencies"] + for_users]
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    declared |= {"distributed", "llvmlite", "triton"}  # dask's extra, numba and torch pin their own
    declared |= {
        "pandas",
        "pgmpy",
        "polars",
    }  # imported only for a user who passed one of their objects
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    imported = {name for path in paths for name in imported_packages(path)}
    providers = packages_distributions()
    for name in imported - sys.stdlib_module_names - set(PACKAGES):
        assert declared & set(map(canonicalize_name, providers.get(name, [name]))), name


def test_the_suite_passes_on_the_lowest_versions(source, tmp_path):
    """torch is left out, unless pip can find a CPU build of its lowest version."""
    python = fresh_python(tmp_path, "uv")
    lowest = "--python", python, "--resolution", "lowest-direct"
    run(python, "-m", "uv", "pip", "install", *lowest, "--editable", ".[test,plot]", cwd=source)
    [bound] = Requirement(*PROJECT["optional-dependencies"]["torch"]).specifier
    torch = f"torch=={bound.version}" + "+cpu" * (sys.platform == "linux")
    subprocess.run([python, "-m", "pip", "install", "--quiet", torch, "pyro-ppl"], check=False)
    run(python, "-m", "pytest", "--quiet", cwd=source)
