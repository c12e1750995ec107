"""The experiments' own arithmetic, against scikit-learn and plain formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.datasets import load_digits
from sklearn.feature_selection import mutual_info_classif
from sklearn.svm import LinearSVC

from rbm._experiments.runner import tables, text
from rbm._experiments.runner.svm import LinearSvm


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cost", [0.003, 0.3])
def test_svm_against_liblinear(cost, dtype):
    X, y = load_digits(return_X_y=True)
    X, y = X[:400] / 16, y[:400] + 5
    # So large a scaling leaves the peer's intercepts without a penalty, like ours.
    peer = LinearSVC(C=cost, intercept_scaling=300, tol=1e-10, max_iter=100_000).fit(X, y)
    svm = LinearSvm(X.astype(dtype), y)
    weights, intercepts = svm.solve(cost)
    assert_allclose(X @ weights + intercepts, peer.decision_function(X), atol=0.02)
    assert np.mean(svm.predict(cost, X) == peer.predict(X)) > 0.99


def test_information_gain_against_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, 6, size=200)
    counts = rng.poisson(rng.random((6, 30))[labels])
    counts[:, :2] = 0, 1
    documents = text.presence(sparse.csr_matrix(counts))
    want = mutual_info_classif(counts > 0, labels, discrete_features=True)
    assert_allclose(text.information_gain(documents, labels), want, atol=1e-12)


def test_word_noise_deletes_its_share():
    documents = text.presence(sparse.random(300, 5000, density=0.01, rng=0))
    before = documents.copy()
    noisy = text.delete_words(documents, 0.3, np.random.default_rng(1))
    assert noisy.multiply(documents).sum() / documents.sum() == pytest.approx(0.7, abs=0.015)
    assert noisy.multiply(documents).sum() == noisy.sum()
    assert set(noisy.data) == {1}
    assert_array_equal(documents.toarray(), before.toarray())


def test_standard_error_adds_the_test_set_and_the_seeds():
    binomial = stats.binom(400, 0.2).std() / 400
    assert tables.standard_error([0.2], 400) == pytest.approx(binomial)
    rates = [0.1, 0.2, 0.3]
    assert tables.standard_error(rates, 400) == pytest.approx(np.hypot(binomial, stats.sem(rates)))
    assert tables.percentage([0.2], 400, 21.5) == "20.00 ± 2.00 (21.50)"
