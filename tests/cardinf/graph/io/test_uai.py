"""Reading the UAI competitions' files."""

import bz2
import gzip
import lzma
import random
import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cardinf._runtime import memory
from cardinf.graph import FactorGraph, read_uai_evidence
from tests.cardinf.graph.io import uai

NETWORK = """\
BAYES
3
2 2 3
3
1 0
2 0 1
3 1 0 2
2
0.3 0.7
4
0.5 0.5 0.95 0.05
12
1 0 0 0.2 0.3 0.5
0.1 0.1 0.8 0.6 0.4 0
"""
FORMS = {
    "plain": str,
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "byte-order mark": "\ufeff{}".format,
    "no last line end": str.rstrip,
    "comments": lambda text: "c für 3\n" + text.replace("\n", "\n# 1 2\nc\n"),
    "lower case": str.lower,
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="model.uai"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def all_states(sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T


@pytest.mark.parametrize("seed", range(30))
def test_every_state_has_the_product_of_its_entries(seed, file):
    sizes, factors = uai.random_model(random.Random(seed))
    g, states = FactorGraph.from_uai(file(uai.text_of(sizes, factors))), all_states(sizes)
    assert g.variables == tuple(range(len(sizes)))
    expected = [uai.log_score(factors, state) for state in states]
    assert_allclose(g.log_score(states), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_reads_the_same(form, file):
    g = FactorGraph.from_uai(str(file(form(NETWORK))))
    p = np.exp(g.log_score(all_states([2, 2, 3])))
    assert_allclose(p, [0.15, 0, 0, 0.015, 0.015, 0.12, 0.133, 0.1995, 0.3325, 0.021, 0.014, 0])
    assert read_uai_evidence(file(form("2 2 1 0 0\n"))) == {2: 1, 0: 0}
    assert read_uai_evidence(file(form("1\n2 2 1 0 0\n"))) == {2: 1, 0: 0}


def test_a_network_gives_the_posterior(file):
    g = FactorGraph.from_uai(file(NETWORK))
    r = g.infer(read_uai_evidence(file("1 2 2")))
    assert r.exact
    assert r.log_partition == pytest.approx(np.log(0.12 + 0.3325), abs=1e-12)
    assert r.marginals[0] == pytest.approx(0.3325 / (0.12 + 0.3325), abs=1e-12)
    assert_allclose(r.marginals[2], [0, 0, 1])


def test_factors_of_one_shape_are_added_at_once(file):
    r, n = np.random.default_rng(0), 20_000  # several pieces of text
    factors = [([v, v + 1], r.random((2, 2))) for v in range(n - 1)]
    text, state = uai.text_of([2] * n, factors), r.integers(2, size=n)
    g = FactorGraph.from_uai(file(text))
    assert [handle.kind for handle in g.handles] == ["unary", "tables"]
    assert g.log_score(state) == pytest.approx(uai.log_score(factors, state), rel=1e-12)
    with pytest.raises(ValueError, match=f"line {len(text.splitlines()) + 1}: 'end' is not a"):
        FactorGraph.from_uai(file(text + "end"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (NETWORK, "", "line 1: the file is empty"),
        ("BAYES\n", "", "line 1: the file starts with '3'"),
        ("BAYES\n3", "BAYES\n2000000000", "line 14: .* too soon for 2,000,000,000 variables"),
        ("BAYES\n3", "BAYES\n1e30", "line 2: the number of variables is 1e.30"),
        ("2 2 3\n", "2 0 3\n", "line 3: the number of states of variable 1 is 0"),
        ("2 2 3\n", "2 2.5 3\n", "line 3: the number of states of variable 1 is 2.5"),
        ("2 2 3\n", "2 2 2000000000\n", "line 12: .* 12 entries, but .* 8000000000 joint"),
        ("3\n2 2 3\n", "4\n2 2 3 2000000000\n", "line 3: variable 3 has .* is in no factor"),
        ("3\n1 0", "2000000000\n1 0", "line 14: .* too soon for 2,000,000,000 factors"),
        ("\n2 0 1", "\n27 0 1", "line 6: the number of variables of factor 1 is 27"),
        ("\n2 0 1", "\n2 0 3", "line 6: a variable of factor 1 is 3, .* from 0 to 2"),
        ("\n2 0 1", "\n2 1 1", "line 6: factor 1 has variable 1 twice"),
        ("\n2 0 1", "\n2 0 1 # b", "line 6: a comment needs a line of its own"),
        ("0.3 0.7", "0,3 0,7", "line 9: '0,3' is not a number"),
        ("0.3 0.7", "0.3", "line 11: the table of factor 1 says that it has 0.5 entries"),
        ("0.95", "-0.95", "line 11: the table of factor 1 holds -0.95"),
        ("0.95", "-1e-999", "line 11: the table of factor 1 holds -0.0"),
        ("0.95", "1e-99999999999999999999", "line 11: the table of factor 1 holds 0.0"),
        ("0.95", "nan", "line 11: the table of factor 1 holds nan"),
        ("0.95", "inf", "line 11: the table of factor 1 holds inf"),
        ("0.4 0\n", "0.4\n\n", "line 14: .* too soon for the table of factor 2"),
        ("0.4 0\n", "0.4 0\n\n2 1 1", "line 16: the file has 3 more numbers"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_in_little_memory(old, new, message, file):
    path = file(NETWORK.replace(old, new))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"model.uai, {message}.*; "):
            FactorGraph.from_uai(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def test_a_file_that_is_cut_anywhere_is_refused(file):
    for length in range(len(NETWORK) - 1):
        with pytest.raises(ValueError, match=r"model.uai, line \d+: "):
            FactorGraph.from_uai(file(NETWORK[:length]))


@pytest.mark.parametrize(
    "content", [gzip.compress(NETWORK.encode()), NETWORK.encode("utf-16")], ids=["gzip", "utf-16"]
)
def test_other_encodings_are_refused(content, file):
    with pytest.raises(ValueError, match=r"in UTF-8, whose name ends in \.gz"):
        FactorGraph.from_uai(file(content))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files(suffix, module, file):
    packed, states = module.compress(NETWORK.encode()), all_states([2, 2, 3])
    got = FactorGraph.from_uai(file(packed, f"model.uai.{suffix}")).log_score(states)
    assert_allclose(got, FactorGraph.from_uai(file(NETWORK)).log_score(states))
    assert read_uai_evidence(file(module.compress(b"1 4 1"), f"a.evid.{suffix}")) == {4: 1}
    for damaged in packed[:-20], packed[:30] + bytes(9) + packed[39:], NETWORK:
        with pytest.raises(ValueError, match=r"cannot be read .*; check that it is whole"):
            FactorGraph.from_uai(file(damaged, f"model.uai.{suffix}"))


def test_a_file_that_unpacks_past_the_memory_is_refused(file, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1 << 25)
    with pytest.raises(MemoryError, match="use a smaller model"):
        FactorGraph.from_uai(file(gzip.compress(b" " * 10**7), "model.uai.gz"))


def test_tables_of_logarithms(file):
    text, want = "MARKOV 1 4 1 1 0 4 -2.5 0 -inf 900", [-2.5, 0, -np.inf, 900]
    for path in file(text, "model.LG"), file(lzma.compress(text.encode()), "model.lg.xz"):
        assert FactorGraph.from_uai(path).log_score(all_states([4])).tolist() == want
    with pytest.raises(ValueError, match=r"if they are logarithms, name the file \.LG"):
        FactorGraph.from_uai(file(text))
    with pytest.raises(ValueError, match="logarithms must be finite or -inf"):
        FactorGraph.from_uai(file(text.replace("-inf", "inf"), "model.LG"))


def test_entries_beyond_the_range_of_a_float(file):
    words = ["4.36e-400", "1.2345e-322", "2E+500", "0." + "0" * 400 + "7", "0e-500", "0.5"]
    g = FactorGraph.from_uai(file("MARKOV 1 6 1 1 0 6 " + " ".join(words)))
    want = [float(mpmath.log(mpmath.mpf(word))) for word in words]
    assert_allclose(g.log_score(all_states([6])), want, rtol=1e-14)


@pytest.mark.parametrize("decimals", [1, 2, 3, 4, 17])
def test_a_transposed_network_is_refused_however_it_is_rounded(decimals, file):
    r = np.random.default_rng(decimals)
    for n_states in (3, 3), (2, 2), (7, 4), (3, 7):
        prior = np.full(n_states[0], 1 / n_states[0]).round(decimals)
        child = r.dirichlet(np.full(n_states[1], 0.5), n_states[0]).round(decimals)
        right, wrong = (
            uai.text_of(n_states, [([0], prior), ([0, 1], table)], "BAYES")
            for table in (child, child.T)
        )
        marginal = FactorGraph.from_uai(file(right)).infer().probabilities[1, : n_states[1]]
        assert_allclose(marginal, child.sum(axis=0) / child.sum())
        with pytest.raises(ValueError, match="only if its child changes slowest"):
            FactorGraph.from_uai(file(wrong))


def test_only_a_transposed_network_must_sum_to_one(file):
    text = "BAYES 2 2 2 2 1 0 2 0 1\n2 0.3 0.7\n4 0.9 0.2 0.1 0.8"
    with pytest.raises(ValueError, match=r"line 3: .* only if its child changes slowest"):
        FactorGraph.from_uai(file(text))
    for other in text.replace("BAYES", "MARKOV"), text.replace("0.8", "0"):
        assert FactorGraph.from_uai(file(other)).log_score([0, 1]) == pytest.approx(np.log(0.06))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", {}),
        ("1\n0\n", {}),
        ("1\n4 1\n", {4: 1}),
        ("1\n1 4 1", {4: 1}),
        ("2 4 1 4 1", {4: 1}),
        ("2\n1 0\n3 0", {1: 0, 3: 0}),
        ("2\n0 1 3 1", {0: 1, 3: 1}),
    ],
)
def test_evidence(text, expected, file):
    evidence = read_uai_evidence(file(text))
    assert evidence == expected
    assert all(type(number) is int for item in evidence.items() for number in item)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file ends too soon"),
        ("1 0", "line 1: the file ends too soon for 1 observed"),
        ("2000000000\n1 0", "line 2: the file ends too soon"),
        ("2\n1 4 1\n1 4 0", "line 3: .* give each sample a file of its own"),
        ("2\n1 0 1\n0\n", "holds 2 samples; give each sample a file"),
        ("2\n0\n1 3 1", "holds 2 samples"),
        ("4\n0\n1\n3 1\n0\n1\n2 0", "holds 4 samples"),
        ("2\n4 1\n4 0", "line 3: variable 4 is observed in two different states"),
        ("1 4 -1", "line 1: the state of variable 4 is -1"),
        (NETWORK, "line 1: 'BAYES' is not a number"),
    ],
)
def test_bad_evidence_is_refused_with_its_line(text, message, file):
    with pytest.raises(ValueError, match=message):
        read_uai_evidence(file(text))
