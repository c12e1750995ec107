import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from rbm import RBM
from rbm.inspection import coherence, top_words


def model_with(components):
    return RBM.from_parameters(components, *map(np.zeros, np.shape(components)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, np.float32])
def test_against_sets_of_documents(form):
    rng = np.random.default_rng(0)
    counts, model = rng.poisson(0.25, (40, 12)), model_with(rng.normal(size=(6, 12)))

    def npmi(first, second):
        a, b = (set(np.flatnonzero(counts[:, int(word)])) for word in (first, second))
        if not a & b:
            return -1
        return math.log(40 * len(a & b) / (len(a) * len(b))) / -math.log(len(a & b) / 40)

    topics = top_words(model, range(12), 4)
    want = [np.mean([npmi(*pair) for pair in itertools.combinations(t, 2)]) for t in topics]
    assert_allclose(coherence(model, form(counts), 4), want, atol=1e-12)


def test_words_that_are_everywhere_or_nowhere():
    model = model_with([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]])
    assert coherence(model, [[1, 1, 0, 0], [3, 1, 0, 0]], 2).tolist() == [0, -1, -1]


COLUMNS = {"z": 2, "x": 0, "y": 1}


@pytest.mark.parametrize(
    "vocabulary",
    [
        pd.Series(COLUMNS),
        pd.Series(COLUMNS, dtype=float),
        {column: word for word, column in COLUMNS.items()},
        pd.Series(list("xyz")),
        pd.Series(list("xyz"), index=[9, 4, 7]),
        pd.Index(list("xyz")),
        np.array([b"x", b"y", b"z"]),
    ],
)
def test_forms_of_vocabulary(vocabulary):
    assert top_words(model_with([[1, 3, 2]]), vocabulary) == [["y", "z", "x"]]


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        (pd.Series({2: "z", 0: "x", 1: "y"}), "index and order give different columns"),
        (pd.Series(COLUMNS) + 1, "its own column"),
        (set(COLUMNS), "no column for each word"),
        (COLUMNS.keys(), "no column for each word"),
        (pd.DataFrame([COLUMNS]), "no column for each word"),
        (pd.Series(["x", None, "z"]), "lacks the word of column 1"),
        (np.ma.array(list("xyz"), mask=[0, 1, 0]), "lacks the word of column 1"),
    ],
)
def test_unclear_vocabularies(vocabulary, message):
    with pytest.raises(ValueError, match=message):
        top_words(model_with([[1, 3, 2]]), vocabulary)


def test_refusals():
    with pytest.raises(ValueError, match="n_words must be an integer of at least 2"):
        coherence(model_with([[1, 2]]), [[1, 0]], 1)
    with pytest.raises(ValueError, match="two features or more"):
        coherence(model_with([[1]]), [[1]])
    with pytest.raises(ValueError, match="expecting 2 features"):
        coherence(model_with([[1, 2]]), [[1, 0, 1]])
