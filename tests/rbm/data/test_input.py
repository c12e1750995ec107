"""Real data: every container, awkward shapes, bounded memory, and untuned defaults."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler, scale
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.measure import peak_bytes
from rbm import DBN, MSRRBM, RBM, CaRBM, SpRBM
from rbm._linalg import products
from rbm._linalg.products import compact, multiply, product, write_product
from rbm._linalg.threads import sharing
from rbm._training import cd
from tests.rbm.machines import (
    DIGITS,
    FEW,
    LABELS,
    assert_same_parameters,
    parameters_of,
)

MODELS = [RBM, SpRBM, MSRRBM, CaRBM]
# Sparse and large enough for the products that skip zeros.
WIDE = (np.random.default_rng(0).random((200, 400)) < 0.1).astype(np.float64)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def untidy_csr(X):
    """Each value split in two, in falling column order, and a stored zero in each row."""
    columns = [[*np.flatnonzero(row)[::-1]] * 2 + [0] for row in X]
    values = np.concatenate([[0.5] * (len(row) - 1) + [0] for row in columns])
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csr_array((read_only(values), np.concatenate(columns), starts), X.shape)


FORMS = {
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "bool coo": lambda X: sparse.coo_array(X > 0),
    "untidy csr": untidy_csr,
    "frame": pd.DataFrame,
    "nullable frame": lambda X: pd.DataFrame(X).astype("Int64"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "bool": lambda X: X > 0,
    "uint8": lambda X: X.astype(np.uint8),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_other_forms_give_the_same_model_and_answers(form):
    options = {"n_components": 256, "mask_alpha": 0.5, "n_iter": 1, "random_state": 0}
    clean, other = CaRBM(**options).fit(WIDE), CaRBM(verbose=1, **options).fit(form(WIDE))
    assert_same_parameters(other, clean)
    for method in "transform", "free_energy", "gibbs":
        assert_array_equal(getattr(other, method)(form(WIDE)), getattr(clean, method)(WIDE))
    assert other.score(form(WIDE[:3])) == clean.score(WIDE[:3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("density", "n_threads"), [(0.02, 1), (0.1, 1), (0.1, 3), (1, 3)])
def test_products(form, dtype, order, density, n_threads):
    r = np.random.default_rng(0)
    left = r.normal(size=(150, 300)) * (
        r.random((150, 300)) < np.linspace(0, density, 150)[:, None]
    )
    left, right = left.astype(dtype), r.normal(size=(300, 203)).astype(dtype, order)
    out, tolerance = np.empty((150, 203), dtype), 2000 * density * np.finfo(dtype).eps
    with threadpool_limits(n_threads), sharing(10**9):
        write_product(out, form(left), right)
        whole = product(form(left), right)
    assert_allclose(out, left @ right, rtol=0, atol=tolerance)
    assert_allclose(whole, left @ right, rtol=0, atol=tolerance)
    multiply(out, compact(form(-left / 2), right), right, adds=True)
    assert_allclose(out, left @ right / 2, rtol=0, atol=tolerance)


@pytest.mark.parametrize("options", [{"center": True}, {"persistent": True, "mask_alpha": 0.5}])
def test_blocks_and_sparse_products_take_the_plain_step(options, monkeypatch):
    def fit():
        return CaRBM(700, n_iter=1, random_state=0, **options).fit(WIDE.astype(np.float64))

    monkeypatch.setattr(cd, "_LEAST_BLOCK_ROWS", 37)
    monkeypatch.setattr(cd, "_LEAST_BLOCK", 1)
    fast = fit()
    monkeypatch.setattr(cd, "_LEAST_BLOCK", 10**9)
    monkeypatch.setattr(products, "_LEAST_WORK", 10**12)
    plain = fit()
    for name in "components_", "intercept_hidden_", "intercept_visible_":
        assert_allclose(getattr(fast, name), getattr(plain, name), rtol=0, atol=1e-12)


def test_threads_change_no_model_and_blas_gets_them_back():
    def fit(rate="auto"):
        return CaRBM(500, learning_rate=rate, n_iter=2, random_state=0).fit(WIDE).components_

    with threadpool_limits(1):
        alone = fit()
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        for shared in fit(), *pool.map(fit, ["auto"] * 3):
            assert_allclose(shared, alone, rtol=0, atol=1e-12)
        with pytest.raises(ValueError, match="diverged"):
            fit(1e9)
        assert threadpool_info() == before


@pytest.mark.parametrize("threshold", [-0.5, 0, 2])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_binarize_feeds_the_comparison(form, threshold):
    X = np.random.default_rng(0).integers(-2, 5, (40, 9))
    want = RBM(8, n_iter=2, random_state=0).fit_transform(threshold < X)
    assert_array_equal(
        RBM(8, n_iter=2, binarize=threshold, random_state=0).fit_transform(form(X)), want
    )


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("cls", MODELS)
def test_float32_stays_float32(cls, visible):
    X = (FEW > 0.5).astype(np.float32)
    model = cls(6, visible=visible, persistent=True, n_iter=1).fit(X).partial_fit(FEW)
    answers = [model.transform(X), model.gibbs(X), model.sample(2, n_steps=2), model.free_energy(X)]
    answers += [
        model.score_samples(X[:2]),
        model.log_likelihood(X),
        model.inverse_transform(X[:, :6]),
    ]
    assert {part.dtype for part in [*parameters_of(model), *answers]} == {np.dtype(np.float32)}


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("cls", MODELS)
@pytest.mark.parametrize(
    ("X", "options"),
    [
        (FEW[:13], {"batch_size": 10, "persistent": True}),
        (FEW[:3], {"batch_size": 100}),
        (FEW[:1], {}),
        (FEW[:20, 20:21], {}),
        (FEW[:20], {"n_components": 1}),
        (np.tile([0.0, 1.0, 0.3], (20, 1)), {}),
    ],
    ids=["ragged batch", "short data", "one row", "one feature", "one unit", "constant"],
)
def test_awkward_shapes_stay_finite(X, options, cls, visible):
    model = cls(**{"n_components": 5, "n_iter": 3, "visible": visible} | options).fit(X)
    answers = (
        model.transform(X),
        model.score_samples(X),
        model.log_likelihood(X > 0),
        model.gibbs(X),
    )
    assert all(np.isfinite(part).all() for part in [*parameters_of(model), *answers])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FEW * 16, 'from 0 to 16.*scale X.*binarize=.*visible="gaussian"'),
        (sparse.csr_array(FEW * 255), "from 0 to 255"),
        (FEW - 0.5, "from -0.5 to 0.5"),
        (np.where(FEW > 0.9, np.inf, FEW), "contains infinity"),
        (list(np.ma.masked_equal(FEW, 0)), "masked entries"),
    ],
)
def test_refused_data_leaves_the_model_as_it_was(method, X, message):
    model = MSRRBM(8, n_iter=1).fit(FEW)
    before = model.transform(FEW * 1.01)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(X[:, :30] if method == "fit" and hasattr(X, "shape") else X)
    assert_array_equal(model.transform(FEW * 1.01), before)


def test_fixed_variances_ask_for_standardised_data():
    with pytest.warns(UserWarning, match="standard deviation of 6.*standardise X"):
        RBM(8, visible="gaussian", variance=1, n_iter=1).fit(FEW * 255)
    with pytest.raises(ValueError, match="standardise X"):
        RBM(8, visible="gaussian").fit(FEW * 1e300)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["memmap", "sparse"])
def test_memory_does_not_grow_with_the_rows(kind, tmp_path):
    X = np.random.default_rng(0).random((280_000, 40)) < 0.2
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r") if kind == "memmap" else sparse.csr_array(X)
    options = {"n_iter": 1, "batch_size": 500}
    network = DBN([MSRRBM(60, **options), RBM(4, **options)]).fit(X[:10])
    short = X[:40_384]  # whose last block is as long
    growth = peak_bytes(lambda: network.fit(X)) - peak_bytes(lambda: network.fit(short))
    assert growth < X.shape[0] - short.shape[0]  # a byte a row


def accuracy_on_features(model, X, y):
    features = StandardScaler().fit_transform(model.fit_transform(X))
    return cross_val_score(LogisticRegression(max_iter=1000), features, y, cv=3).mean()


@pytest.mark.slow
@pytest.mark.parametrize("cls", MODELS)
def test_defaults_work_on_digits_and_measurements(cls):
    assert accuracy_on_features(cls(random_state=0), DIGITS.astype(np.float32), LABELS) > 0.92
    X, y = load_wine(return_X_y=True)
    model = cls(visible="gaussian", random_state=0)
    assert accuracy_on_features(model, scale(X), y) > 0.92
    assert model.history_["reconstruction_error"][-1] < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("cls", [RBM, CaRBM])
def test_defaults_work_on_very_sparse_text(cls):
    """Generated documents: 1,000 × 5,000 at density 0.005, each drawing on one of five topics."""
    r = np.random.default_rng(0)
    topics = r.integers(5, size=1000)
    X = r.random((1000, 5000)) < np.where(np.arange(5000) // 200 == topics[:, None], 0.077, 0.002)
    model = cls(32, random_state=0)
    features = model.fit_transform(sparse.csr_array(X, dtype=np.float32))
    assert features.mean() < 0.6
    assert features.std(axis=0).mean() > 0.1
    assert cross_val_score(LogisticRegression(), features, topics, cv=3).mean() > 0.95
