"""Input that could be misread without a sign: values out of range, masks, and pandas' labels."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from rbm import DBN, RBM, DBNClassifier, TopicModel, inspection

X, Y = (np.random.default_rng(0).random((12, 4)) < 0.5) * 1.0, np.arange(12) % 2
FRAME, ONES = pd.DataFrame(X, columns=list("abcd")), np.ones(12)


def machine(**options):
    return RBM(3, n_iter=1, random_state=0, **options)


def classifier(layer=None, **options):
    return DBNClassifier([layer or machine()], n_iter=1, random_state=0, **options)


def with_value(value):
    return np.where(np.eye(12, 4, -9), value, X)


FEATURES = {
    "transform": lambda v: machine().fit(X).transform(v),
    "sparse": lambda v: machine().fit(X).transform(sparse.csr_array(v)),
    "lazy": lambda v: machine().fit(X).transform(da.from_array(v)).compute(scheduler="sync"),
    "activity": lambda v: inspection.activity(machine().fit(X), v).lifetime,
    "X_val": lambda v: machine().fit(X, X_val=v).history_["validation_score"],
    "network": lambda v: DBN([machine(), machine()]).fit(X).transform(v),
    "predict": lambda v: classifier().fit(X, Y).predict(v),
    "classifier's X_val": lambda v: classifier().fit(X, Y, X_val=v, y_val=Y).coef_,
    "frozen": lambda v: classifier(FrozenEstimator(machine().fit(X))).fit(v, Y).coef_,
    "warm": lambda v: classifier(warm_start=True).fit(X, Y).fit(v, Y).coef_,
}
STATES = ["impute", "gibbs", "free_energy", "score_samples", "score"]


@pytest.mark.parametrize("call", FEATURES.values(), ids=FEATURES)
def test_features_allow_an_overshoot_but_not_unscaled_values(call):
    assert np.isfinite(call(with_value(2.5))).all()
    for value in 255, -999:
        with pytest.raises(ValueError, match=rf"{value}.* need \[0, 1\]"):
            call(with_value(value))


@pytest.mark.parametrize("method", STATES)
@pytest.mark.parametrize("value", [255, -999, 2, -1])
def test_states_must_be_in_range_unless_they_are_thresholded(method, value):
    rows = np.where(np.eye(12, 4) * (method == "impute"), np.nan, with_value(value))
    with pytest.raises(ValueError, match=r"need \[0, 1\]"):
        getattr(machine().fit(X), method)(rows)
    assert np.isfinite(getattr(machine(binarize=0.5).fit(X), method)(rows)).all()


@pytest.mark.parametrize("method", ["transform", *STATES[1:]])
@pytest.mark.parametrize(("visible", "value"), [("multinomial", -1), ("gaussian", 1e30)])
def test_other_units_have_ranges_too(method, visible, value):
    with pytest.raises(ValueError, match=r"Negative values|standardise X"):
        getattr(machine(visible=visible).fit(X), method)(with_value(value))


def test_the_default_classifier_takes_any_range():
    def probabilities(rows):
        return DBNClassifier(n_iter=3, random_state=0).fit(rows, Y).predict_proba(rows)

    assert probabilities(256 * X) == pytest.approx(probabilities(X))


MASKABLE = {
    "rows in a list": (X, lambda v: machine().fit(list(v)).components_),
    "sample_weight": (ONES, lambda w: machine().fit(X, sample_weight=w).components_),
    "topics' weights": (ONES, lambda w: TopicModel(2, random_state=0).fit(X, None, w).components_),
    "y": (Y, lambda y: classifier().fit(X, y).coef_),
    "y_val": (Y, lambda y: classifier().fit(X, Y, X_val=X, y_val=y).coef_),
    "score's y": (Y, lambda y: classifier().fit(X, Y).score(X, y)),
    "clamp": (X[0] > 0, lambda clamp: machine().fit(X).gibbs(X, clamp=clamp)),
    "intercept": (X[0], lambda a: RBM.from_parameters(X, ONES, a).free_energy(X)),
    "schedule": (ONES / 9, lambda rates: machine(learning_rate=rates).fit(X).components_),
}


@pytest.mark.parametrize(("clean", "call"), MASKABLE.values(), ids=MASKABLE)
def test_masked_entries_are_refused_and_an_empty_mask_is_not(clean, call):
    masked = np.ma.array(clean, mask=False, copy=True)
    assert_array_equal(call(masked), call(clean))
    masked[1] = np.ma.masked
    with pytest.raises(ValueError, match="has masked entries"):
        call(masked)


@pytest.mark.parametrize("dtype", ["float", "Int64", "category", "string", "object"])
def test_a_missing_label_is_refused(dtype):
    y = pd.Series(Y).astype(dtype).mask(np.arange(12) == 3)
    for call in (
        classifier().fit,
        classifier().fit(X, y.iloc[[0, 1, 2, 2, *range(4, 12)]].tolist()).score,
    ):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            call(X, y)
        with pytest.raises(ValueError, match="missing labels"):
            call(X, y.tolist())


LABELLED = {
    "sample_weight": (pd.Series(ONES + Y), lambda w: machine().fit(FRAME, None, w).components_),
    "y": (pd.Series(Y), lambda y: classifier().fit(FRAME, y).coef_),
    "y and weights": (pd.Series(Y), lambda y: classifier().fit(X, y, pd.Series(ONES)).coef_),
    "y_val": (pd.Series(Y), lambda y: classifier().fit(FRAME, Y, X_val=FRAME, y_val=y).coef_),
    "score's y": (pd.Series(Y), lambda y: classifier().fit(FRAME, Y).score(FRAME, y)),
    "clamp": (FRAME.iloc[0] > 0, lambda c: machine().fit(FRAME).gibbs(FRAME, clamp=c)),
    "intercept": (FRAME.iloc[0], lambda a: RBM.from_parameters(FRAME, ONES, a).free_energy(X)),
}


@pytest.mark.parametrize(("series", "call"), LABELLED.values(), ids=LABELLED)
def test_labels_in_another_order_are_refused(series, call):
    assert_array_equal(call(series), call(series.to_numpy()))
    with pytest.raises(ValueError, match="different indexes"):
        call(series[::-1])


def test_a_row_given_as_a_series_has_its_names_checked():
    model = machine().fit(FRAME)
    assert_array_equal(model.gibbs(FRAME.iloc[0], n_steps=0), X[0])
    with pytest.raises(ValueError, match="same order"):
        model.gibbs(FRAME.iloc[0, ::-1])


def test_a_renumbered_table_goes_with_the_labels_of_a_split():
    y = pd.Series(Y, index=np.arange(12)[::-1] * 3)
    assert_array_equal(classifier().fit(FRAME, y).coef_, classifier().fit(X, Y).coef_)
    with pytest.raises(ValueError, match="different indexes"):
        classifier().fit(FRAME.set_axis(np.arange(12) * 2), y)
