"""Bringing a stored estimator of an earlier format to the present one, as it is read.

In formats 1 and 2 `learning_rate` also decided other things. Each of them now has an argument,
which gets the value that the model really used. Before format 4 a topic model kept no counts, and
in format 4 one that began as a stream kept documents.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

_MACHINES = "RBM", "SpRBM", "MSRRBM", "CaRBM"
_OLD_BATCH, _OLD_EPSILON = 100, 1e-4
_OLD_DISPERSION = 0.95  # the data's variance over the units', above which they were sampled


def upgrade(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """An estimator's decoded fields, as the present version would have stored them."""
    name, params, fitted = stored["class"], stored["params"], stored["fitted"]
    if version < 3 and name in _MACHINES:
        _upgrade_machine(params, fitted, version)
    if version < 3 and name == "DBNClassifier":
        _upgrade_classifier(params, fitted, version)
    if version < 2 and name in ("DBN", "DBNClassifier") and fitted is not None:
        fitted["n_finished"] = len(fitted["layers"])
    if version < 4 and name == "TopicModel" and fitted is not None:
        stored["fitted"] = _upgrade_topics(fitted["machine"], fitted["together"])
    if version < 5 and name == "TopicModel" and fitted is not None:
        stored["fitted"]["is_stream"] = stored["fitted"].pop("sample", None) is not None
    return stored


def _upgrade_machine(params: dict[str, Any], fitted: dict[str, Any] | None, version: int) -> None:
    has_auto_rate, size = _is(params["learning_rate"], "auto"), params["batch_size"]
    if _is(params["visible"], "gaussian"):
        params["variance"] = 1.0
    params["n_chains"] = size
    if version == 1 or not has_auto_rate:
        params |= {"init": "random", "hidden_noise": 1.0, "sample_visible": False}
        if _is(params["center"], "auto"):
            params["center"] = has_auto_rate
    else:
        if params["center"] is True:
            params["center"] = "auto"
        if fitted is not None and fitted["n_rows"] and _is(params["visible"], "bernoulli"):
            of_units = fitted["means"] @ (1 - fitted["means"])
            params["sample_visible"] = bool(fitted["spread"] > _OLD_DISPERSION * of_units)
        n_batches = 160 if params["persistent"] else 80 * _is(params["visible"], "multinomial")
        if _is(size, _OLD_BATCH):
            params["batch_size"] = "auto"
        elif n_batches and fitted is not None:
            params["batch_size"] = min(size, max(10, round(fitted["n_rows"] / n_batches)))
    if fitted is not None:
        ones = np.ones(len(fitted["means"]))
        fitted["counts"] = fitted["n_rows"] * ones
        fitted["variances"] = fitted["spread"] / len(ones) * ones  # only their sum was kept
        fitted |= {"variance": ones, "table": None, "full_weight": float(fitted["n_rows"] > 0)}


def _upgrade_classifier(
    params: dict[str, Any], fitted: dict[str, Any] | None, version: int
) -> None:
    params.setdefault("epsilon", _OLD_EPSILON)
    if version == 2 and _is(params["learning_rate"], "auto"):
        if _is(params["epsilon"], _OLD_EPSILON):
            params["epsilon"] = "auto"
    elif _is(params["batch_size"], "auto") and not _is(params["optimizer"], "cg"):
        params["batch_size"] = _OLD_BATCH
    if fitted is not None:
        fitted["fills"] = None


def _upgrade_topics(machine: Any, together: Any) -> dict[str, Any]:
    """Estimate the counts, since the documents are gone.

    `together` holds each topic's summed shares, their squares, and the shares of the documents that
    hold each word. Those give a word's uses, as a Poisson count in the topic. The machine's softmax
    says which topics wrote it.
    """
    if together.shape != (len(machine.components_), machine.n_features_in_ + 2):
        raise ValueError(f"together has shape {together.shape}")
    moments, holders = together[:, :2].T, together[:, 2:].T
    sizes = moments[0].clip(np.finfo(float).tiny)
    uses = -np.log1p(-holders / (sizes + 0.5)) @ sizes
    logits = machine.intercept_visible_ + machine.components_.astype(np.float64)
    counts = softmax(logits, axis=1).T * sizes
    counts *= (uses / counts.sum(axis=1))[:, None]
    sums = {"counts": counts, "holders": holders, "moments": moments}
    others = {"aptness": np.ones_like(counts), "unit": 1.0, "n_learned": sizes.sum().item()}
    return {"machine": machine, **sums, **others}


def _is(value: Any, wanted: str | float) -> bool:
    """An argument may be an array, which would not compare as one value."""
    return type(value) is type(wanted) and value == wanted
