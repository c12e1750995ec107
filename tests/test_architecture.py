"""What an import loads, and what it offers. `.importlinter` says who may import whom."""

import subprocess
import sys

import pytest

import cardinf
import cardinf.graph
import cardinf.jit
import cardinf.stats
import rbm


def test_importing_cardinf_stays_light():
    heavy = {"rbm", "sklearn", "networkx", "matplotlib", "torch", "jax", "dask", "pandas"}
    code = f"import sys, cardinf.stats; sys.exit(', '.join({heavy} & set(sys.modules)) or None)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.slow
def test_importing_rbm_needs_no_extra():
    code = "import sys, rbm; sys.exit('distributed' in sys.modules or 'dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_public_surface():
    potentials = {"Bounds", "at_least", "at_most", "between", "exactly", "potential_table"}
    others = {"Cardinality", "InfeasibleError", "get_num_threads", "set_num_threads"}
    assert set(cardinf.__all__) == potentials | others
    problems = {"ConvergenceWarning", "IntractableError", "SearchError"}
    graphs = {"FactorGraph", "Handle", "Inference", "Modes", "Plan", "read_uai_evidence"}
    assert set(cardinf.graph.__all__) == graphs | problems
    queries = {"log_partition", "marginals", "max_messages", "messages", "sample"}
    assert set(cardinf.jit.__all__) == queries
    functions = {"conditional_logit", "inclusion_probabilities", "poisson_binomial"}
    assert set(cardinf.stats.__all__) == functions | {"ConditionalLogitResult", "Count"}
    estimators = {"RBM", "SpRBM", "MSRRBM", "CaRBM", "DBN", "DBNClassifier", "TopicModel"}
    assert set(rbm.__all__) == estimators | {
        "LogPartition",
        "datasets",
        "inspection",
        "load",
        "plots",
    }
