"""Who may import whom."""

import ast
import subprocess
import sys
from pathlib import Path

import cardinf
import cardinf.graph
import cardinf.jit
import rbm

ROOT = Path(__file__).parent.parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def files_importing(folder, prefix):
    paths = (ROOT / folder).rglob("*.py")
    return {path.name for path in paths if any(name.startswith(prefix) for name in imports(path))}


def test_importing_cardinf_stays_light():
    heavy = {"rbm", "sklearn", "networkx", "matplotlib", "torch", "jax", "dask", "pandas"}
    code = f"import sys, cardinf; sys.exit(', '.join({heavy} & set(sys.modules)) or None)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_importing_rbm_needs_no_extra():
    code = "import sys, rbm; sys.exit('distributed' in sys.modules or 'dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_walls():
    assert not files_importing("cardinf", "rbm")
    assert not files_importing("cardinf/_kernels", "..")
    assert files_importing("cardinf", "numba") == {"compiler.py", "lanes.py"}
    assert files_importing("cardinf", "networkx") == {"_graph.py", "_networkx.py"}
    assert files_importing("rbm", "cardinf") == {"units.py"}
    assert files_importing("rbm", "numba") == {"kernels.py"}
    assert not files_importing("rbm", "cardinf.")
    assert "oracle.py" not in files_importing("tests", ("cardinf", "rbm"))


def test_the_public_surface():
    potentials = {"Bounds", "at_least", "at_most", "between", "exactly", "potential_table"}
    others = {"Cardinality", "InfeasibleError", "get_num_threads", "set_num_threads"}
    assert set(cardinf.__all__) == potentials | others
    problems = {"ConvergenceWarning", "SearchError"}
    assert set(cardinf.graph.__all__) == {"FactorGraph", "Handle", "Inference"} | problems
    queries = {"log_partition", "marginals", "max_messages", "messages", "sample"}
    assert set(cardinf.jit.__all__) == queries
    estimators = {"RBM", "SpRBM", "MSRRBM", "CaRBM", "DBN", "DBNClassifier"}
    assert set(rbm.__all__) == estimators | {"datasets", "inspection", "load", "plots"}
