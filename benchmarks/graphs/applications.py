"""A hidden Markov model, a batch of tag sequences, and a portfolio of loans."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import cardinf as ci
from benchmarks.graphs import baselines
from benchmarks.graphs.races import Row, checked_error, race, race_table
from benchmarks.inputs import require
from benchmarks.measure import Job
from benchmarks.report import machine
from cardinf._kernels.numerics.arrays import Floats
from cardinf.graph import FactorGraph

Gradient = tuple[Floats, Floats, Floats]  # log Z, and its gradient in the logits and transitions


def _sequence(logits: Floats, transitions: Floats) -> FactorGraph:
    g, steps = FactorGraph(), np.arange(len(logits))
    g.add_categorical(steps, logits)
    g.add_tables(np.stack([steps[:-1], steps[1:]], axis=1), transitions)
    return g


def _hidden_markov_model(length: int, n_states: int) -> list[Row]:
    rng, means = np.random.default_rng(0), np.arange(float(n_states))
    moves = 0.9 * np.eye(n_states) + 0.1 * rng.dirichlet(np.ones(n_states), n_states)
    peers = {}
    for way in "log", "scaling":
        peers[way] = peer = require("hmmlearn.hmm").GaussianHMM(n_states, implementation=way)
        peer.startprob_, peer.transmat_ = np.full(n_states, 1 / n_states), moves
        peer.means_, peer.covars_ = means[:, None], np.ones((n_states, 1))
    x = peer.sample(length, random_state=0)[0]
    planned = _sequence(np.zeros((length, n_states)), np.log(moves))

    def from_scratch() -> Floats:
        return _sequence(-0.5 * (x - means) ** 2, np.log(moves)).infer().probabilities

    def again() -> Floats:
        return planned.infer(parameters={planned.handles[0]: -0.5 * (x - means) ** 2}).probabilities

    error = checked_error([from_scratch(), again()], peers["scaling"].predict_proba(x), 1e-10)
    others = {
        "cardinf, by `parameters=` on a planned graph": again,
        "hmmlearn's `predict_proba`": lambda: peers["log"].predict_proba(x),
        'the same with `implementation="scaling"`': lambda: peers["scaling"].predict_proba(x),
    }
    return race(
        f"An HMM of {length:,} steps and {n_states} states, with building",
        from_scratch,
        error,
        others,
    )


def _tag_sequences(n_rows: int = 1000, length: int = 30, n_tags: int = 5) -> list[Row]:
    (torch := require("torch")).set_num_threads(1)
    rng = np.random.default_rng(0)
    logits, moves = rng.normal(size=(n_rows, length, n_tags)), rng.normal(size=(n_tags, n_tags))
    counts = rng.binomial(length, 1 / n_tags, n_rows)
    g = _sequence(logits[0], moves)
    g.add_cardinality(range(length), None, state=0)

    def batched() -> Gradient:
        tags, steps, count = g.handles
        r = g.infer(parameters={tags: logits, steps: moves, count: ci.exactly(counts)})
        return r.log_partition, r.belief(tags), r.belief(steps).sum(axis=0)

    def separate() -> Gradient:
        rows = []
        for own, k in zip(logits, counts, strict=True):
            alone = _sequence(own, moves)
            alone.add_cardinality(range(length), ci.exactly(k), state=0)
            r = alone.infer()
            rows.append((r.log_partition, *map(r.belief, alone.handles[:2])))
        log_z, of_logits, of_moves = map(np.array, zip(*rows, strict=True))
        return log_z, of_logits, of_moves.sum(axis=0)

    def autograd(recursion: Callable[..., Any]) -> Gradient:
        leaves = [torch.from_numpy(array).requires_grad_() for array in (logits, moves)]
        log_z = recursion(*leaves, torch.from_numpy(counts))
        of_logits, of_moves = torch.autograd.grad(log_z.sum(), leaves)
        return log_z.detach().numpy(), of_logits.numpy(), of_moves.numpy()

    others: dict[str, Job] = {
        f"{n_rows:,} separate graphs": separate,
        "torch autograd, in logs": functools.partial(autograd, baselines.tags_in_logs),
        "torch autograd, scaled": functools.partial(autograd, baselines.scaled_tags),
    }
    pairs = (pair for job in others.values() for pair in zip(batched(), job(), strict=True))
    error = max(checked_error(got, want, 1e-10) for got, want in pairs)
    work = f"{n_rows:,} sequences of {length} tags with a count: log Z and its gradient"
    return race(work, batched, error, others)


def _loans(n: int = 1000, largest: int = 5000) -> list[Row]:
    rng = np.random.default_rng(0)
    chances, sizes = rng.uniform(0.005, 0.05, n), np.sort(rng.integers(1, largest + 1, n))

    def law(length: int) -> Floats:
        return baselines.loss_law(chances, sizes, length)

    limit = int(np.searchsorted(law(sizes.sum() + 1).cumsum(), 0.999))

    def given_a_large_loss() -> Floats:
        g = FactorGraph()
        g.add_variables(range(n), np.log(chances / (1 - chances)))
        g.add_cardinality(range(n), ci.at_least(limit + 1), weights=sizes)
        return g.infer(method="exact").marginals_array

    def by_leaving_out(loan: int) -> float:
        # Past four times the limit there is no mass that a float could see.
        rest = baselines.loss_law(np.delete(chances, loan), np.delete(sizes, loan), 4 * limit)
        lost = chances[loan] * rest[limit + 1 - sizes[loan] :].sum()
        return float(lost / (lost + (1 - chances[loan]) * rest[limit + 1 :].sum()))

    some = [0, n // 3, 2 * n // 3, n - 1]
    error = checked_error(given_a_large_loss()[some], [*map(by_leaving_out, some)], 1e-10)
    others = {
        "NumPy, the loss's law alone": lambda: law(sizes.sum() + 1),
        "the same, only as far as that percentile": lambda: law(limit + 1),
    }
    work = f"{n:,} loans: marginals given a loss above its 99.9th percentile, with building"
    return race(work, given_a_large_loss, error, others)


def applications() -> list[str]:
    """Three uses, each beside what would be used instead."""
    rows = [*_hidden_markov_model(100_000, 5), *_hidden_markov_model(2000, 200)]
    rows += [*_tag_sequences(), *_loans()]
    return [race_table(rows), machine(["hmmlearn", "torch"])]
