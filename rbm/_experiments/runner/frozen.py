"""Steps that judge pre-trained features, unchanged, by a linear SVM."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._training.stopping import choose_held
from . import data as sources
from .steps import features, pretrain_all, trained_layers
from .store import Json, Store
from .study import Label, Study
from .svm import LinearSvm

_VALIDATION_FRACTION = 1 / 6


def validate_svm(store: Store, costs: list[float], **stack: Any) -> Json:
    """Choose the SVM's C on training rows that are held out."""
    X, y = sources.training(stack["data"])
    codes = features(trained_layers(store, **stack), X)
    held = choose_held(y, _VALIDATION_FRACTION, np.random.default_rng(stack["seed"]))
    kept = ~held
    svm = LinearSvm(codes[kept], y[kept])
    errors = [float(np.mean(svm.predict(cost, codes[held]) != y[held])) for cost in costs]
    return {"validation_errors": errors, "cost": costs[int(np.argmin(errors))]}


def evaluate_svm(store: Store, cost: float, **stack: Any) -> Json:
    """Fit the SVM on all training rows, and test it."""
    train, test = sources.training(stack["data"]), sources.testing(stack["data"], "clean")
    layers = trained_layers(store, **stack)
    svm = LinearSvm(features(layers, train.X), train.y)
    predictions = svm.predict(cost, features(layers, test.X))
    return {"error": float(np.mean(predictions != test.y)), "n_test": len(test.y), "cost": cost}


def validate_frozen(
    study: Study, stacks: Mapping[Label, Json], costs: Sequence[float]
) -> dict[Label, Json]:
    """Train the stacks, and choose C for each."""
    pretrain_all(study, stacks)
    settings = {label: stack | {"costs": [*costs]} for label, stack in stacks.items()}
    return study.run(validate_svm, settings)


def evaluate_frozen(
    study: Study, stacks: Mapping[Label, Json], costs: Sequence[float]
) -> dict[Label, Json]:
    """Train the stacks, choose C for each, and test them."""
    choices = validate_frozen(study, stacks, costs)
    settings = {label: stack | {"cost": choices[label]["cost"]} for label, stack in stacks.items()}
    return study.run(evaluate_svm, settings)
