"""What the classifier's defaults mean, given the data. docs/dbn.md explains them."""

import numpy as np

from ..._data.rows import Rows, Summary
from ..._data.scaling import Scaling
from ..machines.rbm import RBM

_MANY_FEATURES = 1000  # as of a vocabulary, where a nearly linear layer does best
_SPARSE_SHARE = 0.5  # a feature is sparse if more than this share of its values are 0
_EPSILON, _USUAL_INPUT = 1e-4, 0.1  # Adam's, and the size of input that it suits
_MEASURED_ROWS = 256
_LEAST_BATCH, _LEAST_BATCHES_PER_EPOCH = 8, 10
# Early stopping waits for so many updates without a gain, within this range of epochs.
_PATIENT_UPDATES, _PATIENT_EPOCHS = 200, (10, 20)
PLATEAU_UPDATES = 5000  # it does not stop before these while the loss has yet to fall


def layer(n_features: int) -> RBM:
    """The hidden layer, which starts with a low bias so that it can learn interactions.

    A sigmoid is odd about 0, and has the even part that a product of inputs needs only away from
    there. With few features, larger random weights give the units different thresholds.
    """
    bias = -3.0 if n_features <= _MANY_FEATURES else 0.0
    return RBM(128, n_iter=5, init_hidden_bias=bias, init_scale=max(0.01, 20 / n_features**1.5))


def scaling(summary: Summary) -> Scaling:
    """Standardise, except that a sparse feature, such as a word or a pixel, goes to [0, 1]."""
    seen = summary.average
    is_sparse = (summary.lows == 0) & (summary.zeros > _SPARSE_SHARE * seen.counts)
    if is_sparse.sum() > _MANY_FEATURES:  # or a few common words would make every block dense
        is_sparse = summary.lows == 0
    standard = Scaling.standardising(seen, ~is_sparse)
    spans = np.where(is_sparse & (summary.highs > 0), summary.highs, standard.spans)
    return Scaling(standard.lows, spans)


def epsilon(data: Rows) -> float:
    """Less where all inputs are rare, as words are, or it would hold every weight back."""
    size = float(np.abs(data.subsample(_MEASURED_ROWS, np.random.default_rng(0))).mean())
    return _EPSILON * min(1.0, max(size / _USUAL_INPUT, 0.01)) ** 2


def batch_size(usual: int, n_rows: int) -> int:
    """Smaller than the optimiser's usual one if an epoch would have too few steps."""
    return min(usual, max(_LEAST_BATCH, n_rows // _LEAST_BATCHES_PER_EPOCH))


def patience(batch_size: int, n_rows: int) -> int:
    """The epochs without a gain after which fine-tuning stops."""
    return int(np.clip(_PATIENT_UPDATES * (batch_size / n_rows), *_PATIENT_EPOCHS))
