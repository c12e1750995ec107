"""Small fits that reach this package's kernels, for `python -m cardinf compile`."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ._estimators.machines.presets import MSRRBM
from ._estimators.machines.rbm import RBM
from ._estimators.networks.classifier import DBNClassifier
from ._estimators.topics.model import TopicModel


def _fit(dtype: DTypeLike) -> None:
    """The sparse products need some size, and come in two forms for two densities."""
    rng = np.random.default_rng(0)
    for density in 0.1, 0.005:
        X = (rng.random((128, 512)) < density).astype(dtype)
        for rows in X, sparse.csr_matrix(X):
            RBM(256, n_iter=1, batch_size=128, init_hidden_bias=-4.0).fit(rows).transform(rows)
    X, y = rng.random((20, 8)).astype(dtype), np.arange(20) % 2
    MSRRBM(4, n_iter=2).fit(X).score(X)
    RBM(4, n_iter=1, persistent=True).fit(X)
    TopicModel(3, n_iter=1).fit(np.rint(3 * X))
    for optimizer in "sgd", "adam":
        DBNClassifier([RBM(4, n_iter=1)], optimizer=optimizer, n_iter=1).fit(X, y)


TASKS = [partial(_fit, dtype) for dtype in (np.float32, np.float64)]
