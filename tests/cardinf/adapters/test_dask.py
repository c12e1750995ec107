"""`cardinf.dask`, and the adapters' imports."""

import importlib
import sys

import dask.array as da
import numpy as np
import pytest

import cardinf as ci
from cardinf.dask import Cardinality
from tests.cardinf.adapters.cases import BAD_ROWS, LOGITS, POTENTIALS, QUERIES, TABLE
from tests.checks import assert_logs


@pytest.mark.parametrize("potential", POTENTIALS.values(), ids=POTENTIALS)
def test_queries_match_numpy(potential):
    lazy = Cardinality(da.from_array(LOGITS, chunks=(1, 2, 3)), potential)
    for query in QUERIES.values():
        got, want = (
            query(lazy, Cardinality),
            query(ci.Cardinality(LOGITS, potential), ci.Cardinality),
        )
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_logs(got.compute(), want)


def test_lazy_tables_and_probabilities_in_float32():
    p = np.random.default_rng(0).random((3, 5), np.float32)
    d = Cardinality.from_probabilities(da.from_array(p, chunks=2), da.from_array(TABLE, chunks=1))
    marginals = d.marginals().compute()
    assert marginals.dtype == np.float32
    np.testing.assert_array_equal(
        marginals, ci.Cardinality.from_probabilities(p, TABLE).marginals()
    )


@pytest.mark.parametrize("chunks", [-1, (1, 7, 10), (3, 2, 40), (4, 3, 7)])
@pytest.mark.parametrize("offset", [0, 1e15], ids=["linear", "chain"])
def test_draws_are_those_of_numpy_for_any_chunks(chunks, offset):
    logits, potential = np.full((4, 7, 40), offset), ci.exactly(np.arange(17, 24))
    draws = Cardinality(da.from_array(logits, chunks), potential).sample((2, 3), rng=5).compute()
    np.testing.assert_array_equal(draws, ci.Cardinality(logits, potential).sample((2, 3), rng=5))
    assert len(np.unique(draws.reshape(-1, 40), axis=0)) == 2 * 3 * 4 * 7


def test_one_row_and_none():
    assert Cardinality(da.zeros(4), ci.exactly(1)).sample(3, dtype=bool).sum().compute() == 3
    assert Cardinality(da.zeros((0, 4))).marginals().compute().shape == (0, 4)


def test_errors_in_values_wait_for_compute_and_name_the_chunk():
    marginals = Cardinality(da.from_array(BAD_ROWS, chunks=(1, 5)), ci.exactly(2)).marginals()
    assert marginals[0].sum().compute() == pytest.approx(2)
    with pytest.raises(ci.InfeasibleError, match=r"starts at row \(1,\)"):
        marginals[1].compute()
    with pytest.raises(ValueError, match="NaN"):
        marginals[2].compute()


def test_errors_in_shapes_come_at_once():
    logits = da.zeros((4, 5), chunks=2)
    with pytest.raises(ValueError, match="length 5"):
        Cardinality(logits, da.zeros(5))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        Cardinality(logits[logits[:, 0] > 0])


@pytest.mark.parametrize("extra", ["torch", "jax", "dask"])
def test_a_missing_extra_names_the_install_command(extra, monkeypatch):
    monkeypatch.delitem(sys.modules, f"cardinf.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, "dask.array" if extra == "dask" else extra, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(f"cardinf.{extra}")
