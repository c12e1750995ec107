"""A tool that reads the `components_` of LDA reads a topic model's rightly."""

import socket

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer

from rbm import TopicModel
from tests.rbm.estimators.test_topics import SIZES, SKEWED


def test_pyldavis_shows_the_true_counts(monkeypatch):
    def refuse(*_):
        raise AssertionError("the test must not use the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    from pyLDAvis import lda_model  # only showing its page would fetch anything

    words = CountVectorizer()
    X = words.fit_transform(" ".join(f"w{i}" for i in np.repeat(range(200), row)) for row in SKEWED)
    page = lda_model.prepare(TopicModel(5, random_state=0).fit(X), X, words, n_jobs=1)
    true = pd.Series(np.ravel(X.sum(axis=0)), words.get_feature_names_out())
    # It rounds down, so a count that is a hair short loses one.
    assert_allclose(page.topic_info["Total"], true[page.topic_info["Term"]], atol=1)
    assert_allclose(page.topic_coordinates["Freq"], 100 * SIZES, atol=0.2)
