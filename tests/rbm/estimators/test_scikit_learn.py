"""The estimators among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM, TopicModel
from tests.rbm.machines import FEW, LABELS, assert_same_parameters

# The checks feed arbitrary real numbers, which Bernoulli units take only through a threshold.
READERS = [{"binarize": 0.5}, {"visible": "gaussian"}]
ESTIMATORS = [
    *(cls(6, n_iter=2, **reader) for cls in (RBM, SpRBM, MSRRBM, CaRBM) for reader in READERS),
    RBM(6, n_iter=2, visible="multinomial"),
    TopicModel(3, n_iter=2),
    DBNClassifier(n_iter=25),
    *(DBN([RBM(6, n_iter=2, **reader), CaRBM(4, k=2, n_iter=2)]) for reader in READERS),
    DBNClassifier([CaRBM(12, k=4, visible="gaussian", n_iter=2)], n_iter=25),
]
# As for scikit-learn's own stochastic estimators.
UNEQUAL = {
    f"check_sample_weight_equivalence_on_{form}_data": "repeated rows give other minibatches"
    for form in ("dense", "sparse")
}


@pytest.mark.slow
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: UNEQUAL)
@pytest.mark.filterwarnings("ignore:X has a standard deviation of")
def test_conventions(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one check
    check(estimator)


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[9], *ESTIMATORS[-2:]])
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("cls", [SpRBM, MSRRBM, CaRBM])
def test_presets_pass_on_every_argument(cls):
    arguments = {name: object() for name in RBM().get_params()}
    assert arguments.items() <= cls(**arguments).get_params().items()


def test_rbm_takes_the_arguments_of_bernoulli_rbm():
    model = RBM(**BernoulliRBM(5, n_iter=1).get_params()).fit(FEW)
    assert list(model.get_feature_names_out()) == [f"rbm{i}" for i in range(5)]


def test_a_pickle_resumes_identically():
    model = CaRBM(8, mask_alpha=0.5, persistent=True, n_iter=2).fit(FEW)
    twin = pickle.loads(pickle.dumps(model))
    assert_same_parameters(twin.partial_fit(FEW), model.partial_fit(FEW))


@pytest.mark.slow
def test_a_parallel_search_equals_a_serial_one():
    network = DBN([CaRBM(16, n_iter=3)], random_state=0).set_output(transform="pandas")
    grid, X = {"dbn__layers__0__k": [1, 4]}, pd.DataFrame(FEW).add_prefix("pixel")
    search = GridSearchCV(make_pipeline(network, LogisticRegression()), grid, cv=2)
    serial = clone(search).fit(X, LABELS[:200]).cv_results_["mean_test_score"]
    parallel = search.set_params(n_jobs=2).fit(X, LABELS[:200]).cv_results_["mean_test_score"]
    assert_array_equal(parallel, serial)


def test_the_score_picks_the_better_machine():
    search = GridSearchCV(RBM(16, batch_size=10, random_state=0), {"n_iter": [0, 20]}, cv=2)
    assert search.fit(np.round(FEW)).best_params_ == {"n_iter": 20}
