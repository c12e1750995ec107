"""The experiments' data as the models take it. Only the steps that test ask for test rows."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.utils import Bunch

from ... import datasets
from ..._linalg.arrays import Indices
from . import text
from .store import Json

IMAGE_NOISES = "clean", "random", "border", "block"

_SEED = 0  # of subsets, of generated tasks and of noise


class Split(NamedTuple):
    """Rows and their labels."""

    X: Any
    y: Indices


def training(data: Json) -> Split:
    """The training rows, validation included, of the data that these settings describe."""
    return _load("train", **data)


def testing(data: Json, noise: str) -> Split:
    """The test rows under some noise."""
    X, y = _load("test", **data)
    return Split(corrupt(X, noise), y)


def corrupt(X: Any, noise: Any) -> Any:
    """`noise` is one of `IMAGE_NOISES`, one with a share as in "random 1%", or for text "10%"."""
    if noise == "clean":
        return X
    if not noise.endswith("%"):
        return datasets.add_noise(X, noise, random_state=_SEED)
    kind, _, percent = noise.removesuffix("%").rpartition(" ")
    if not kind:
        return text.delete_words(X, float(percent) / 100, np.random.default_rng(_SEED))
    return datasets.add_noise(X, kind, share=float(percent) / 100, random_state=_SEED)


def vocabulary(data: Json) -> Any:
    """The most frequent words of the NIPS papers."""
    return datasets.fetch_nips().vocabulary[: data["n_words"]]


@functools.lru_cache(maxsize=2)
def _load(
    split: Literal["train", "test"],
    name: str,
    n_rows: int | None = None,
    n_words: int | None = None,
    generated: bool = False,
) -> Split:
    """`n_rows` takes a subset for a quick run, and `generated` a look-alike of a task."""
    if generated:
        n_test = 0 if split == "train" else n_rows or 50_000
        data = datasets.make_variation(name, n_train=n_rows, n_test=n_test, random_state=_SEED)
    else:
        data = _fetch(name, n_words)
    X, y = data[f"X_{split}"], data[f"y_{split}"]
    if n_rows is not None and n_rows < len(y):
        rows = np.random.default_rng(_SEED).permutation(len(y))[:n_rows]
        X, y = X[rows], y[rows]
    if name == "cifar10":
        X = (X - data.mean) / data.deviation
    return Split(X, y)


def _fetch(name: str, n_words: int | None) -> Bunch:
    match name:
        case "mnist":
            return datasets.fetch_mnist()
        case "usps":
            return datasets.fetch_usps()
        case "cifar10":
            data = datasets.fetch_cifar10()
            data.mean = data.X_train.mean(axis=0, dtype=np.float64).astype(np.float32)
            data.deviation = data.X_train.std(axis=0)
            return data
        case "20newsgroups":
            data = datasets.fetch_20newsgroups()
            train, test = text.presence(data.X_train), text.presence(data.X_test)
            ranks = np.argsort(-text.information_gain(train, data.y_train), kind="stable")
            words = np.sort(ranks[:n_words])
            return Bunch(**data | {"X_train": train[:, words], "X_test": test[:, words]})
        case "nips":
            X = text.presence(datasets.fetch_nips().X[:, :n_words])
            return Bunch(X_train=X, y_train=np.zeros(X.shape[0], np.intp))
    return datasets.fetch_variation(name)
