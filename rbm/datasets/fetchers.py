"""Each data set, from its stored arrays to what a model takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from ..npz import Arrays
from . import formats
from .cache import fetch
from .sources import find_task


def fetch_mnist() -> Bunch:
    """Handwritten digits of 28 × 28 pixels (LeCun, Cortes and Burges).

    Returns
    -------
    Bunch
        `X_train` (60000, 784) and `X_test` (10000, 784), float32 in [0, 1]; `y_train`, `y_test`.
    """
    return fetch("mnist", formats.parse_mnist, partial(_images, width=784, scale=255))


def fetch_usps() -> Bunch:
    """Handwritten digits of 16 × 16 pixels (Hull 1994).

    Returns
    -------
    Bunch
        `X_train` (7291, 256) and `X_test` (2007, 256), float32 in [0, 1]; `y_train`, `y_test`.
    """
    return fetch("usps", formats.parse_usps, lambda stored: _images(stored, 256, stored["scale"]))


def fetch_cifar10() -> Bunch:
    """Colour photographs of ten kinds of object (Krizhevsky 2009).

    Returns
    -------
    Bunch
        `X_train` (50000, 3072) and `X_test` (10000, 3072), float32 in [0, 1], whose rows reshape
        to (32, 32, 3); `y_train`, `y_test`, `class_names`.
    """

    def present(stored: Arrays) -> Bunch:
        return Bunch(**_images(stored, 3072, 255), class_names=stored["class_names"])

    return fetch("cifar10", formats.parse_cifar10, present)


def fetch_variation(name: str) -> Bunch:
    """One of the eight tasks of Larochelle et al. (2007), on images of 28 × 28 pixels.

    It is always the original data; `make_variation` generates look-alikes.

    Parameters
    ----------
    name : str
        "basic", "rot", "back-rand", "back-image", "rot-back-image", "rectangles", "rectangles-im"
        or "convex".

    Returns
    -------
    Bunch
        `X_train` and `X_test`, float32 in [0, 1]; `y_train`, `y_test`; `n_validation`, the number
        of rows at the end of `X_train` that are for validation; and `generated`, which is False.
    """
    task = find_task(name)
    data = fetch(name, partial(formats.parse_task, task), partial(_images, width=784, scale=1))
    return Bunch(**data, n_validation=task.n_validation, generated=False)


def fetch_20newsgroups() -> Bunch:
    """Word counts of messages to twenty newsgroups (Lang 1995), in Rennie's split by date.

    Returns
    -------
    Bunch
        `X_train` (11269, 61188) and `X_test` (7505, 61188), float32 CSR, with rows sorted by class
        and stop words kept; `y_train`, `y_test`, `vocabulary`, `class_names`.
    """

    def present(stored: Arrays) -> Bunch:
        splits = _splits(stored, partial(_counts, stored))
        return Bunch(**splits, vocabulary=stored["vocabulary"], class_names=stored["class_names"])

    return fetch("20newsgroups", formats.parse_newsgroups, present)


def fetch_nips() -> Bunch:
    """Word counts of the papers of NIPS 1987 to 1999 (scanned by LeCun, prepared by Roweis).

    Returns
    -------
    Bunch
        `X`, float32 CSR with 1,740 rows; `vocabulary`, about 14,000 words without stop words, the
        most frequent first; `year`, `doc_id`.
    """

    def present(stored: Arrays) -> Bunch:
        names = "vocabulary", "year", "doc_id"
        return Bunch(X=_counts(stored, "X"), **{name: stored[name] for name in names})

    return fetch("nips", formats.parse_nips, present)


def _splits(stored: Arrays, read_rows: Callable[[str], Any]) -> Bunch:
    data = Bunch()
    for split in "train", "test":
        X, y = read_rows(f"X_{split}"), stored[f"y_{split}"].astype(np.intp, casting="safe")
        if y.shape != X.shape[:1]:
            raise ValueError(f"X_{split} has {X.shape[0]} rows, but y_{split} has shape {y.shape}")
        data[f"X_{split}"], data[f"y_{split}"] = X, y
    return data


def _images(stored: Arrays, width: int, scale: Any) -> Bunch:
    def read_rows(name: str) -> Any:
        pixels = stored[name].reshape(len(stored[name]), width)
        # Pixels that were scaled already would silently turn black.
        if (
            scale != 1 and pixels.dtype.kind not in "iu"
        ) or not 0 <= pixels.min() <= pixels.max() <= scale:
            raise ValueError(f"{name} does not hold pixels from 0 to {scale}")
        return np.divide(pixels, np.float32(scale), dtype=np.float32)

    return _splits(stored, read_rows)


def _counts(stored: Arrays, name: str) -> Any:
    data, indices, starts, shape = (
        stored[f"{name}_{p}"] for p in ("data", "indices", "indptr", "shape")
    )
    matrix = sparse.csr_matrix((data.astype(np.float32), indices, starts), tuple(shape))
    matrix.check_format(full_check=True)  # the kernels trust the columns
    if matrix.shape[1] != len(stored["vocabulary"]):
        raise ValueError(f"{name} has {matrix.shape[1]} columns, which is not one for each word")
    return matrix
