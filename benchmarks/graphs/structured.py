"""Models that look wide or quadratic, beside NumPy recursions, and at ten times the size."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logsumexp

import cardinf as ci
from benchmarks.graphs.races import Row, checked_error, duration, ratio, unplanned
from benchmarks.measure import best_times, peak_bytes
from benchmarks.report import machine
from cardinf._kernels.numerics.arrays import Floats
from cardinf.graph import FactorGraph
from rbm._experiments.runner.tables import table


class _Model(NamedTuple):
    graph: FactorGraph
    recursion: Callable[[], float] | None = None  # gives log Z
    ask: Callable[[FactorGraph], Any] = FactorGraph.infer


def _normal(*shape: int) -> Floats:
    return np.random.default_rng(0).normal(size=shape)


def _binary(logits: Floats) -> FactorGraph:
    (g := FactorGraph()).add_variables(range(len(logits)), logits)
    return g


def _chain(logits: Floats, moves: Any) -> FactorGraph:
    (g := FactorGraph()).add_categorical(range(len(logits)), logits)
    g.add_tables(np.arange(len(logits) - 1)[:, None] + [0, 1], moves)
    return g


def _windows(n: int) -> _Model:
    g = _binary(x := _normal(n))
    for first in range(n - 29):
        g.add_cardinality(range(first, first + 30), ci.at_most(1))

    def recursion() -> float:
        sums = [0.0] * 30
        for logit in x:
            sums.append(np.logaddexp(sums[-1], sums[-30] + logit))
        return sums[-1]

    return _Model(g, recursion)


def _listed(n: int, most: int) -> Any:
    """The units that are on, padded with n."""
    sets = (
        own + (n,) * (most - k)
        for k in range(most + 1)
        for own in itertools.combinations(range(n), k)
    )
    return np.fromiter(itertools.chain.from_iterable(sets), int).reshape(-1, most)


def _all_pairs(n: int) -> _Model:
    weights = np.pad(np.triu(_normal(n, n)), (0, 1))
    g, pairs = _binary(weights.diagonal()[:n]), np.triu_indices(n, 1)
    g.add_edges(np.transpose(pairs), weights[pairs])
    g.add_cardinality(range(n), ci.at_most(4))

    def recursion() -> float:
        places = itertools.combinations_with_replacement(_listed(n, 4).T, 2)
        return float(logsumexp(sum(weights[i, j] for i, j in places)))

    return _Model(g, recursion)


def _machine(n: int) -> _Model:
    g, weights = _binary(np.zeros(40 + n)), np.pad(_normal(40, n) / 2, [(0, 1), (0, 0)])
    g.add_edges(np.argwhere(np.ones((40, n))) + np.array([0, 40]), weights[:40].ravel())
    g.add_cardinality(range(40), ci.at_most(3))

    def recursion() -> float:
        scores = np.logaddexp(0, inputs := weights[_listed(40, 3)].sum(axis=1)).sum(axis=1)
        np.exp(scores - (log_z := logsumexp(scores))) @ expit(inputs)
        return float(log_z)

    return _Model(g, recursion)


def _classes(n: int) -> _Model:
    (g := FactorGraph()).add_categorical(range(n), np.zeros(3))
    for state in range(3):
        g.add_cardinality(range(n), ci.exactly(n // 3), state=state)
    checked_error(g.infer().log_partition, gammaln(n + 1) - 3 * gammaln(n // 3 + 1), 1e-9)
    return _Model(g)


def _hidden_class(n: int) -> _Model:
    weights, g = np.random.default_rng(0).integers(1, 1000, n), _binary(np.zeros(n + 1))
    g.add_tables([(n, child) for child in range(n)], np.log([[0.7, 0.3], [0.3, 0.7]]))
    low, high = weights.sum() // 2 + np.array([-1000, 1000])
    g.add_cardinality(range(n), ci.between(low, high), weights=weights)

    def recursion() -> float:
        laws, on = np.eye(1, high + 1).repeat(2, axis=0), np.array([[0.3], [0.7]])
        for weight in weights:
            moved = on * laws[:, :-weight]
            laws *= 1 - on
            laws[:, weight:] += moved
        return float(np.log(laws[:, low:].sum()))

    return _Model(g, recursion)


def _left_to_right(n: int) -> _Model:
    g = _chain(x := _normal(n, 3), [[0, -3, -np.inf], [-np.inf, 0, -3], [-np.inf, -np.inf, 0]])
    g.add_cardinality(range(n), ci.exactly(k := n // 4), state=1)

    def recursion() -> float:
        before, middle, after = np.vstack([np.zeros(3), x.cumsum(axis=0)]).T
        scores = before[:-k] + middle[k:] - middle[:-k] + after[-1] - after[k:] - 6
        scores[[0, -1]] += 3
        return float(logsumexp(scores))

    return _Model(g, recursion)


def _sticky(n: int) -> _Model:
    g = _chain(np.zeros((n, 2)), np.log(moves := np.array([[0.999, 0.001], [0.001, 0.999]])))
    g.add_cardinality(range(n), ci.exactly(n // 3))

    def recursion() -> float:
        sums = np.eye(2, n // 3 + 1)
        for _ in range(n - 1):
            sums = moves @ sums
            sums[1] = np.append(0, sums[1, :-1])
        return float(np.log(sums[:, -1].sum()))

    return _Model(g, recursion)


def _banded(n: int) -> _Model:
    is_near = abs(np.arange(500) - np.arange(500)[:, None]) <= 1
    g = _chain(x := _normal(n, 500), np.where(is_near, 0, -np.inf))

    def recursion() -> float:
        sums, log_z = np.exp(x[0]), 0.0
        for weights in np.exp(x[1:]):
            log_z += np.log(whole := sums.sum())
            sums = np.convolve(sums / whole, np.ones(3), "same") * weights
        return float(log_z + np.log(sums.sum()))

    return _Model(g, recursion)


def _many_chains(n: int) -> _Model:
    g = _binary(_normal(1000 * n) - 2)
    g.add_edges(np.arange(1000 * n).reshape(n, 1000)[:, :-1, None] + [0, 1], 2.0)
    for first in range(0, 1000 * n, 1000):
        g.add_cardinality(range(first, first + 1000), ci.exactly(300))
    return _Model(g)


def _blocks(n: int) -> _Model:
    g = _chain(_normal(10 * n, 2), np.eye(2))
    counts = [g.add_cardinality(range(i, i + 10), ci.at_least(2)) for i in range(0, 10 * n, 10)]
    return _Model(g, None, lambda g: [*map(g.infer().belief, counts)])


def _ties(n: int) -> _Model:
    (g := _chain(np.zeros((n, 2)), np.eye(2))).add_cardinality(range(n), ci.exactly(n // 3))
    checked_error(g.log_score(g.mode()), n - 2, 0)
    return _Model(g, None, FactorGraph.mode)


# A title, a model, its size, and whether the job is linear in that.
_MODELS = (
    ("{:,} days, at most one on in any 30", _windows, 365, True),
    ("{:,} variables, all pairs joined, `at_most(4)`", _all_pairs, 60, False),
    ("A Boltzmann machine of {:,} × 40, `at_most(3)`", _machine, 64, False),
    ("{:,} variables with all three class totals", _classes, 300, False),
    ("A hidden class with {:,} children, under a weighted count", _hidden_class, 500, True),
    ("A left-to-right chain of {:,} with a count", _left_to_right, 20_000, True),
    ("A chain of {:,} that switches once in 1,000, with a count", _sticky, 10_000, True),
    ("A banded chain of {:,}, with 500 states", _banded, 2000, True),
    ("{:,} chains of 1,000, each with a count", _many_chains, 60, True),
    ("The beliefs of {:,} `at_least(2)` blocks on a chain", _blocks, 500, True),
    ("The mode of a chain of {:,} with equal logits and a count", _ties, 10_000, True),
)


def _row(title: str, make: Callable[[int], _Model], size: int, is_linear: bool) -> Row:
    g, recursion, ask = make(size)
    graphs = [(g, ask), make(10 * size)[::2]] if is_linear else [(g, ask)]
    jobs = [lambda g=g, ask=ask: ask(unplanned(g)) for g, ask in graphs]
    times = best_times(*jobs, lambda: ask(g), recursion or int)
    first, (later, other), growth = times[0], times[-2:], ("", "")
    if recursion:
        checked_error(g.infer().log_partition, recursion(), 1e-9)
    if is_linear:
        growth = ratio(times[1] / first), ratio(peak_bytes(jobs[1]) / peak_bytes(jobs[0]))
    return (
        title.format(size),
        duration(first),
        duration(later),
        duration(other) if recursion else "",
        *growth,
    )


def structured() -> list[str]:
    """Each model's first query, and a later one."""
    header = "Model", "First", "Later", "NumPy, log Z", "10 × size: time", "Memory"
    return [table(header, itertools.starmap(_row, _MODELS)), machine([])]
