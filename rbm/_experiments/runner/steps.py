"""The steps that most experiments are made of: pre-train, fine-tune, evaluate.

Their settings are `data`; `layers`, each a class's name under "model" and its arguments;
`fine_tuning`, the classifier's arguments; and `seed`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ..._estimators.machines.presets import MSRRBM, CaRBM, SpRBM
from ..._estimators.machines.rbm import RBM
from ..._estimators.networks.classifier import DBNClassifier
from . import data as sources
from .store import Json, Store
from .study import Label, Study

_MODELS = {cls.__name__: cls for cls in (RBM, SpRBM, MSRRBM, CaRBM)}
_SEEDS_PER_NETWORK = 100
# The papers' plain methods, wherever a protocol says nothing and the estimators would adapt.
_TEXTBOOK: Json = {
    "variance": 1.0,
    "init": "random",
    "hidden_noise": 1.0,
    "sample_visible": False,
    "center": False,
    "l2": 1e-4,
}
_PLAIN_TUNING: Json = {"epsilon": 1e-4, "batch_size": 100, "n_iter_no_change": 10}


def features(layers: Sequence[RBM], X: Any) -> Any:
    """The top layer's hidden means; with no layers, `X` itself."""
    for layer in layers:
        X = layer.transform(X)
    return X


def trained_layers(store: Store, data: Json, layers: list[Json], seed: int) -> list[RBM]:
    """A greedy stack. Networks that begin alike share their lower layers."""
    stack: list[RBM] = []

    def train() -> RBM:
        X = features(stack, sources.training(data).X)
        arguments: Json = (
            _TEXTBOOK
            | layers[len(stack)]
            | {"random_state": _SEEDS_PER_NETWORK * seed + len(stack)}
        )
        return _MODELS[arguments.pop("model")](**arguments, verbose=store.verbose).fit(X)

    for depth in range(1, len(layers) + 1):
        settings = {"data": data, "layers": layers[:depth], "seed": seed}
        stack.append(store.model("pretrain", settings, train))
    return stack


def trained_classifier(store: Store, fine_tuning: Json, **stack: Any) -> DBNClassifier:
    """The fine-tuned stack."""

    def train() -> DBNClassifier:
        layers = trained_layers(store, **stack)
        options: Json = (
            _PLAIN_TUNING | fine_tuning | {"verbose": store.verbose, "random_state": stack["seed"]}
        )
        frozen = [FrozenEstimator(layer) for layer in layers]
        model = DBNClassifier(frozen, **options).fit(*sources.training(stack["data"]))
        return model.set_params(layers=clone(layers))  # or its file would hold each layer twice

    model: DBNClassifier = store.model("fine_tune", stack | {"fine_tuning": fine_tuning}, train)
    return model


def pretrain(store: Store, **stack: Any) -> Json:
    """Train the top layer, and say how it ended."""
    history = trained_layers(store, **stack)[-1].history_
    return {name: round(values[-1], 6) for name, values in history.items()}


def fine_tune(store: Store, **network: Any) -> Json:
    """Fine-tune, and give the lowest error on the rows that were held out."""
    model = trained_classifier(store, **network)
    return {"validation_error": min(model.history_["validation_error"]), "epochs": model.n_iter_}


def evaluate(store: Store, noises: list[str], **network: Any) -> Json:
    """The error on the test rows under each noise."""
    model, errors = trained_classifier(store, **network), {}
    for noise in noises:
        X, y = sources.testing(network["data"], noise)
        errors[noise] = float(np.mean(model.predict(X) != y))
    return {"errors": errors, "n_test": len(y)}


def pretrain_all(study: Study, networks: Mapping[Label, Json]) -> None:
    """Train the networks' layers one depth at a time, so that no two workers train the same one."""
    for depth in range(1, max(len(network["layers"]) for network in networks.values()) + 1):
        stacks = {
            f"{label}, layer {depth}": stack_of(network) | {"layers": network["layers"][:depth]}
            for label, network in networks.items()
        }
        study.run(pretrain, stacks)


def validate_all(study: Study, networks: Mapping[Label, Json]) -> dict[Label, float]:
    """Train the networks, and give their validation errors."""
    pretrain_all(study, networks)
    results = study.run(fine_tune, networks)
    return {label: result["validation_error"] for label, result in results.items()}


def evaluate_all(
    study: Study, networks: Mapping[str, Json], noises: Sequence[str], n_seeds: int = 1
) -> Json:
    """Train and test each network from the first few seeds.

    The result has the number of test rows, and ``errors[network][noise][seed]``.
    """
    seeds = range(n_seeds)
    names = {(name, seed): f"{name}, seed {seed}" for name in networks for seed in seeds}
    runs = {label: networks[name] | {"seed": seed} for (name, seed), label in names.items()}
    validate_all(study, runs)
    tests = study.run(evaluate, {label: run | {"noises": [*noises]} for label, run in runs.items()})
    errors = {
        name: {
            noise: [tests[names[name, seed]]["errors"][noise] for seed in seeds] for noise in noises
        }
        for name in networks
    }
    return {"n_test": next(iter(tests.values()))["n_test"], "errors": errors}


def stack_of(network: Json) -> Json:
    """A network's settings without its fine-tuning."""
    return {name: network[name] for name in ("data", "layers", "seed")}
