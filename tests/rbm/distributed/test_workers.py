"""Dask arrays as input, and training on worker processes, all on loopback."""

import contextlib
import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse
from sklearn.datasets import load_digits

from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, load
from rbm._data import dask_chunks
from rbm._distributed import cluster
from tests.clusters import local_cluster

pytestmark = pytest.mark.slow
DIGITS = load_digits()
# The digits do not come in a random order, and such data is to be shuffled before it is chunked.
ORDER = np.random.default_rng(0).permutation(len(DIGITS.data))
X, y = (DIGITS.data[ORDER] > 7).astype(np.float64), DIGITS.target[ORDER]
TRAIN, TEST = X[:1500], X[1500:]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(dask_chunks, "_LEAST_ROWS", 100)


def lazy(array, rows=250):
    return da.from_array(array, chunks=(rows, 40))


def small(cls=RBM, **options):
    return cls(**{"n_components": 12, "n_iter": 8, "batch_size": 20, "random_state": 0} | options)


def quality(data, **options):
    """The held-out log-likelihood, over enough seeds to tell a fault from their spread."""
    models = [small(random_state=seed).fit(data, **options) for seed in range(6)]
    return np.mean([model.log_likelihood(TEST) for model in models])


def test_one_chunk_trains_as_the_array_does():
    model, other = (small(MSRRBM, n_iter=3).fit(data) for data in (TRAIN, lazy(TRAIN, -1)))
    np.testing.assert_array_equal(model.components_, other.components_)


def test_chunks_are_read_one_at_a_time_and_once_an_epoch():
    reads = []
    data = da.from_array(TRAIN, (250, -1)).map_blocks(
        lambda block: reads.append(len(block)) or block, meta=TRAIN[:0]
    )
    small().fit(data)
    assert set(reads) == {250}
    assert len(reads) <= 6 * (8 + 1) + 2  # and a chunk each for the start and the final check
    assert quality(data) > quality(TRAIN) - 0.3


@pytest.mark.parametrize("model", [small(CaRBM, n_iter=1), DBN([small(n_iter=1), small(n_iter=1)])])
def test_transform_is_lazy_and_equal(model):
    model.fit(lazy(TRAIN.astype(np.float32), 30))
    codes, want = model.transform(lazy(TEST, 100)), model.transform(TEST)
    getattr(model, "layers_", [model])[0].components_ *= 2
    assert isinstance(codes, da.Array)
    np.testing.assert_allclose(codes.compute(), want, atol=1e-12)


def test_sparse_chunks_and_other_queries():
    data = da.from_array(TRAIN, (250, -1)).map_blocks(sparse.csr_matrix, meta=TRAIN[:0])
    model = small(n_iter=2).fit(data)
    np.testing.assert_allclose(model.components_, small(n_iter=2).fit(lazy(TRAIN)).components_)
    np.testing.assert_allclose(model.free_energy(data), model.free_energy(TRAIN))


def test_workers_learn_variances_from_rows_with_gaps(client):
    r = np.random.default_rng(0)
    rows = r.multivariate_normal([1000, 0], [[100, 9], [9, 1]], 600)
    rows[r.random(rows.shape) < 0.1] = np.nan
    options = {"visible": "gaussian", "n_iter": 3, "random_state": 0}
    alone, shared = (small(**options).fit(rows, client=own) for own in (None, client))
    np.testing.assert_allclose(shared.variance_, alone.variance_, rtol=0.3)
    assert shared.impute([[1010, np.nan]])[0, 1] == pytest.approx(0.9, abs=0.3)


def test_a_classifier_fine_tunes_on_chunks():
    model = DBNClassifier([small(n_components=40)], n_iter=40, random_state=0)
    assert model.fit(lazy(TRAIN), y[:1500]).score(lazy(TEST), y[1500:]) > 0.8


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinity"), (16, r"need \[0, 1\]")])
@pytest.mark.parametrize("is_parallel", [False, True])
def test_a_bad_chunk_is_refused_before_training(value, message, is_parallel, client):
    bad, model = TRAIN.copy(), small()
    bad[-1, 0] = value
    with pytest.raises(ValueError, match=message):
        model.fit(lazy(bad), client=client if is_parallel else None)
    assert not hasattr(model, "components_")


@pytest.mark.parametrize("is_parallel", [False, True])
def test_a_persisted_array_whose_chunks_need_no_joining(client, is_parallel):
    data = client.persist(da.from_array(TRAIN, (500, -1)) + 0)
    model = small(n_iter=1).fit(data, client=client if is_parallel else None)
    assert model.score(data) == pytest.approx(model.score(TRAIN))


def test_a_dask_frame_stays_in_chunks_and_pandas_output_says_that_it_loads():
    frame = pd.DataFrame(TRAIN).add_prefix("pixel")
    model = small(n_iter=1).fit(chunked := dd.from_pandas(frame, npartitions=3))
    codes = model.transform(chunked)
    assert isinstance(codes, da.Array)
    np.testing.assert_allclose(codes.compute(), model.transform(frame))
    model = small(n_iter=1).fit(TRAIN).set_output(transform="pandas")
    with pytest.warns(UserWarning, match="pandas output loads"):
        pd.testing.assert_frame_equal(model.transform(lazy(TRAIN)), model.transform(TRAIN))


@pytest.mark.parametrize("form", [np.asarray, lazy])
def test_weights_reach_the_workers(form, client):
    weights = np.where(np.arange(1500) < 500, 0, 1 + 99 * (y[:1500] == 0))
    model = small(MSRRBM, persistent=True).fit(form(TRAIN), None, weights, client=client)
    means = model.sample(2000, n_steps=50).mean(axis=0)
    weighted, plain = (np.abs(means - np.average(TRAIN, 0, w)).mean() for w in (weights, None))
    assert weighted < min(0.04, plain)


def test_only_a_client_is_a_client():
    with pytest.raises(TypeError, match="Client"):
        small().fit(TRAIN, client=2)


@pytest.mark.parametrize(
    "form",
    [np.asarray, sparse.csr_matrix, lazy, lambda X: lazy(X, -1)],
    ids=["array", "csr", "chunks", "one"],
)
def test_two_workers_reach_the_quality_of_one_process(form, client):
    assert quality(form(TRAIN), client=client) > quality(TRAIN) - 0.3


def test_rows_that_alternate_do_not_go_to_separate_workers(client):
    rows = cluster.Rows.check(np.arange(1000.0)[:, None] % 2, "test")
    with cluster.sharded(rows, client) as data:
        np.testing.assert_allclose(list(data.each(lambda shard: shard[:].mean())), 0.5, atol=0.02)


def test_masks_are_reduced_across_shards(client, tmp_path):
    model = small(MSRRBM, n_iter=3, persistent=True, sparsity_target=0.1)
    model.fit(persisted := client.persist(lazy(TRAIN)), client=client)
    np.testing.assert_allclose(model.free_energy(persisted), model.free_energy(TRAIN))
    np.testing.assert_array_equal(model.masks_, small(MSRRBM, n_iter=1).fit(TRAIN).masks_)
    assert len(model.history_["reconstruction_error"]) == model.n_iter_ == 3
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").partial_fit(TRAIN).n_iter_ == 4


def test_networks_pretrain_on_workers(client):
    layers = [small(n_components=40), small(CaRBM, n_components=30, k=8)]
    model = DBNClassifier(layers, n_iter=40, random_state=0).fit(TRAIN, y[:1500], client=client)
    assert model.score(TEST, y[1500:]) > 0.75


def test_divergence_on_a_worker_is_reported(client):
    model = small(visible="gaussian", learning_rate=1e3)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(TRAIN, client=client)
    assert np.isfinite(model.components_).all()


def killer(client, after_epoch, n_workers):
    """A callback that kills some of the processes of a cluster that the test started."""
    pids = sorted(client.run(os.getpid).values())

    def callback(model):
        for pid in pids[:n_workers] if model.n_iter_ == after_epoch else ():
            os.kill(pid, signal.SIGKILL)

    return callback


def test_a_worker_that_dies_within_a_task_changes_nothing(client, tmp_path):
    want = small(n_iter=3).fit(lazy(TRAIN), client=client)

    def die_once_armed(block):
        with contextlib.suppress(FileNotFoundError):
            (tmp_path / "armed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    def arm(model):
        if model.n_iter_ == 1:
            (tmp_path / "armed").touch()

    data = lazy(TRAIN).map_blocks(die_once_armed, meta=TRAIN[:0])
    model = small(n_iter=3).fit(data, client=client, callback=arm)
    assert not (tmp_path / "armed").exists()
    np.testing.assert_array_equal(model.components_, want.components_)


@pytest.mark.parametrize("form", [np.asarray, lazy])
def test_a_killed_worker_changes_nothing(form, client):
    want = small().fit(form(TRAIN), client=client)
    model = small().fit(form(TRAIN), client=client, callback=killer(client, 3, 1))
    np.testing.assert_array_equal(model.components_, want.components_)


def test_losing_every_worker_keeps_the_last_epoch(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE", 1.0)
    with local_cluster(1) as workers, Client(workers, set_as_default=False) as client:
        want, model = small(n_iter=2).fit(TRAIN, client=client), small()

        def close_the_worker(model):
            if model.n_iter_ == 2:
                workers.sync(workers.scale_down, list(workers.workers))

        with pytest.raises(RuntimeError, match="no worker"):
            model.fit(TRAIN, client=client, callback=close_the_worker)
    np.testing.assert_array_equal(model.components_, want.components_)
