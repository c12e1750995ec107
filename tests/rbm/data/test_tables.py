"""Tables of text, categories, numbers and gaps go in, and tables of the same kind come out."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import rbm
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM


def make_table(n_rows=200):
    r = np.random.default_rng(0)
    kind = r.integers(3, size=n_rows)
    table = pd.DataFrame(
        {
            "species": np.array(["ant", "bee", "<b>$cat"])[kind],
            "size": pd.Categorical.from_codes(kind, ["S", "M", "L", "XL"], ordered=True),
            "mass": 1e-6 * (5 * kind + r.normal(size=n_rows)),
            "id": pd.array(2**60 + 2**40 * (9 * kind + r.integers(3, size=n_rows)) + 1, "Int64"),
            "flies": pd.array(kind == 1, "boolean"),
            "share": r.random(n_rows).astype(np.float32),
            "bit": (kind == 0) * 1.0,
        }
    )
    return table.set_axis(np.arange(n_rows)[::-1] // 2)


TABLE = make_table()
IS_HIDDEN = np.random.default_rng(1).random(TABLE.shape) < 0.15
GAPPED = TABLE.copy()
for _place in range(TABLE.shape[1]):
    GAPPED.iloc[IS_HIDDEN[:, _place], _place] = None


def machine(cls=RBM, **options):
    return cls(10, **{"visible": "mixed", "n_iter": 2, "random_state": 0} | options)


@pytest.fixture(scope="module")
def model():
    return machine(n_iter=80).set_params(n_components=16).fit(GAPPED)


def test_gaps_are_filled_and_the_rest_is_left_as_it_was(model):
    before, filled = GAPPED.copy(), model.impute(GAPPED)
    pd.testing.assert_frame_equal(GAPPED, before)
    assert filled.dtypes.equals(TABLE.dtypes)
    assert filled.index.equals(TABLE.index)
    assert not filled.isna().any(axis=None)
    is_right = filled.to_numpy(object) == TABLE.to_numpy(object)
    assert is_right[~IS_HIDDEN].all()
    assert is_right[:, [0, 1, 4]][IS_HIDDEN[:, [0, 1, 4]]].mean() > 0.95
    assert (filled.mass - TABLE.mass)[IS_HIDDEN[:, 2]].std() < TABLE.mass.std() / 2


@pytest.mark.parametrize("n_samples", [0, 300])
def test_samples_are_a_table_of_the_same_kind(model, n_samples):
    draws = model.sample(n_samples)
    assert len(draws) == n_samples
    assert draws.dtypes.equals(TABLE.dtypes)
    assert np.sum((draws.species == "bee") != draws.flies) <= 0.15 * n_samples
    assert model.categories_ == {
        "species": ["<b>$cat", "ant", "bee"],
        "size": ["S", "M", "L", "XL"],
    }
    assert np.isnan(model.variance_).tolist() == [True, True, False, False, True, False, True]


def test_a_saved_model_reads_and_writes_the_same_tables(model, tmp_path):
    model.save(tmp_path / "model.npz")
    twin = rbm.load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(twin.sample(5, random_state=0), model.sample(5, random_state=0))
    pd.testing.assert_frame_equal(twin.impute(GAPPED), model.impute(GAPPED))


def test_a_column_that_is_all_gaps_gets_its_labels_back(model):
    assert_array_equal(model.impute(TABLE[:9].assign(species=np.nan)).species, TABLE.species[:9])


def test_other_containers_give_the_same_model():
    pl, plain = (
        pytest.importorskip("polars"),
        GAPPED.drop(columns=["size", "id"]).astype({"share": float}),
    )
    want = machine().fit(plain).transform(plain)
    objects = plain.astype({"flies": "Float64"}).to_numpy(object)
    for table in objects, objects.tolist(), pl.from_pandas(plain):
        other = machine().fit(table)
        assert_allclose(other.transform(table), want, atol=1e-12)
        filled, draws = other.impute(table), other.sample(3)
        assert (
            type(filled) is type(draws) is (np.ndarray if isinstance(table, list) else type(table))
        )
    assert filled.schema == draws.schema == table.schema
    assert not any(filled.null_count().row(0))


@pytest.mark.filterwarnings("ignore:the model guesses", "ignore:the draws are plainly")
@pytest.mark.parametrize("cls", [SpRBM, MSRRBM, CaRBM])
@pytest.mark.parametrize("persistent", [False, True])
def test_every_penalty_combines_with_tables_and_early_stopping(cls, persistent):
    options = {"persistent": persistent, "l1": 1e-3, "early_stopping": True, "n_iter": 6}
    model = machine(cls, batch_size=10, **options).fit(GAPPED).partial_fit(GAPPED[:1])
    scores = model.history_["validation_score"]
    assert np.isfinite(scores).all()
    assert model.n_iter_ == np.argmax(scores) + 2
    assert not model.impute(GAPPED).isna().any(axis=None)
    assert (
        model.gibbs(TABLE, clamp=TABLE.columns == "species").species.tolist()
        == TABLE.species.tolist()
    )


@pytest.mark.filterwarnings("ignore:the draws are plainly")
def test_networks_take_tables(model):
    network = DBN([FrozenEstimator(model), RBM(4, n_iter=2)], random_state=0).fit(GAPPED[:50])
    want = network.layers_[1].transform(model.transform(GAPPED))
    assert_allclose(network.transform(GAPPED), want)
    assert network.sample(2).dtypes.equals(TABLE.dtypes)
    X, y = GAPPED.drop(columns="species"), TABLE.species
    assert DBNClassifier([machine()], random_state=0).fit(X, y).score(X, y) > 0.95
    numbers = X[["mass", "share", "bit"]]
    assert DBNClassifier(random_state=0).fit(numbers, y).score(numbers, y) > 0.85


@pytest.mark.parametrize("options", [{}, {"binarize": 0.5}, {"visible": "gaussian"}])
def test_gaps_in_arrays_of_any_form(options):
    X = np.where(IS_HIDDEN[:40, :4], np.nan, np.random.default_rng(0).random((40, 4)) < 0.3)
    template = RBM(3, n_iter=2, random_state=0, **options)
    want = clone(template).fit(X).transform(X)
    for form in sparse.csr_array(X), np.ma.masked_invalid(X), da.from_array(X), pd.DataFrame(X):
        assert_allclose(np.asarray(clone(template).fit(form).transform(form)), want, atol=1e-12)
    with pytest.raises(ValueError, match="needs whole rows"):
        template.fit(X).score(X)


def test_a_stream_may_begin_with_one_row():
    X = np.random.default_rng(0).normal(5, [1e-3, 1e3], (400, 2))
    model = RBM(8, visible="gaussian", random_state=0)
    for piece in X[:1], X[1:3], X, X:
        model.partial_fit(piece)
    assert_allclose(model.sample(500).std(axis=0), X.std(axis=0), rtol=0.3)


def test_a_constant_column_moves_no_feature():
    X = np.column_stack([np.arange(30.0), np.full(30, 2020.0)])
    model = RBM(8, visible="gaussian", n_iter=3, random_state=0).fit(X)
    assert_allclose(model.transform(np.add(X, [0, 7])), model.transform(X))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.transform(TABLE.assign(species="dog")), "category 'dog'.*missing value"),
        (lambda m: m.transform(TABLE.assign(mass="heavy")), "'mass' holds text"),
        (lambda m: m.transform(TABLE.assign(mass=np.inf)), "'mass' holds infinity"),
        (lambda m: m.transform(TABLE.assign(bit=2)), "'bit' held only 0 and 1"),
        (lambda m: m.log_likelihood(TABLE.assign(bit=0.5)), "other than 0 and 1"),
        (lambda m: m.transform(TABLE.iloc[:, ::-1]), "same order"),
        (lambda _: machine().fit(TABLE.assign(x=np.nan)), "'x' has no values"),
        (lambda _: machine().fit(TABLE.assign(x=pd.Timestamp(0))), "'x' holds Timestamp"),
        (lambda _: machine().fit([[1], ["?"]]), "holds int and str"),
        (lambda _: machine().fit(np.arange(2000).astype(str)[:, None]), "2,000 categories"),
        (lambda _: machine().fit(da.ones((4, 2))), "in memory"),
        (lambda _: machine(binarize=0.5).fit(TABLE), "no threshold"),
        (lambda _: machine(variance=[1, 2]).fit(TABLE), "each of 7 features"),
        (lambda _: machine(visible="gaussian").fit(TABLE), 'visible="mixed"'),
        (lambda _: machine(visible="gaussian").fit([[1, np.nan]]), "feature 1 has no values"),
        (lambda _: machine(visible="gaussian").fit(np.float32([[0], [1e-20]])), "too fine"),
        (lambda _: machine(visible="multinomial").fit([[1, np.nan], [1, 1]]), "length unknown"),
        (lambda _: DBN([machine(), machine()]).fit(TABLE), "cannot serve an upper layer"),
        (lambda _: machine().fit(np.tile(np.eye(3), (9, 1))).impute([[1, 1, 0]]), "one-hot"),
    ],
)
def test_bad_tables(model, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(model)
