"""MSR paper, Table 5: a linear SVM on the features of a Gaussian RBM, on CIFAR-10."""

from collections.abc import Mapping
from functools import partial

from ..runner.frozen import evaluate_frozen, validate_frozen
from ..runner.store import Json
from ..runner.study import Study
from ..runner.tables import percentage, table
from . import protocol

PUBLISHED = {"L2": 51.14, "L1": 52.98, "Elastic net": 52.44, "MSR": 58.64}
PENALTIES = {name: protocol.regularisers(l1=1e-3, l2=1e-3, alpha=0.3)[name] for name in PUBLISHED}

_COSTS = 0.001, 0.003, 0.01
# With biases near 0 a feature is an odd function of the image, and cannot tell an edge of either
# sign from no edge. Biases hardly move in a few epochs, so they must start low.
_SPARSE_START = {"learning_rate": 0.003, "init_scale": 0.01, "init_hidden_bias": -4.0}


def stack(study: Study, penalty: protocol.Penalty) -> Json:
    """3072-4000, for fewer epochs than the other tables have."""
    changes = {"visible": "gaussian", "momentum": 0.9, "n_iter": 12, **_SPARSE_START}
    return {
        "data": {"name": "cifar10", "n_rows": study.n_rows},
        "layers": [protocol.layer(study, 4000, penalty) | changes],
        "seed": 0,
    }


def run(study: Study) -> Json:
    """One seed of each."""
    penalties = protocol.choose_penalties(study, PENALTIES, partial(stack, study), _validate)
    stacks = {name: stack(study, penalty) for name, penalty in penalties.items()}
    return {"tests": evaluate_frozen(study, stacks, _COSTS)} | protocol.describe(penalties)


def report(result: Json) -> str:
    """Test accuracies."""
    rows = [
        [
            name,
            percentage([1 - test["error"]], test["n_test"], PUBLISHED.get(name)),
            f"{test['cost']:g}",
        ]
        for name, test in result["tests"].items()
    ]
    return table(["CIFAR-10", "% accuracy", "The SVM's C"], rows)


def _validate(
    study: Study, stacks: Mapping[protocol.Penalty, Json]
) -> dict[protocol.Penalty, float]:
    results = validate_frozen(study, stacks, _COSTS)
    return {penalty: min(result["validation_errors"]) for penalty, result in results.items()}
