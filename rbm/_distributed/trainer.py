"""Data-parallel training: each worker runs the one training loop on its own rows, in rounds.

After a round the workers' parameters are averaged. That alone would make only one worker's
progress, so the next round starts further along the last stride, which is known as block momentum.
"""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.rows import Rows, interleaved_rows, take_rows
from .._linalg.arrays import Array
from .._model.machine import Parameters
from .._training.cd import State, Step, Trainer
from .cluster import Assignment, Cluster

_STEPS_PER_ROUND = 64
_MOST_MOMENTUM = 0.9
# At equilibrium block momentum multiplies progress by workers ** this; over 1, as it starts slowly.
_REACH = 1.4


class _Segment(NamedTuple):
    """Some rows of a shard, as `interleaved_rows` picks them."""

    shard: int
    start: int
    n_rows: int
    offset: int = 0


class _Round(NamedTuple):
    """What every worker starts from."""

    trainer: Trainer
    parameters: Parameters
    state: State
    step: Step


class _Outcome(NamedTuple):
    parameters: Parameters
    velocity: Parameters
    activity: Array | None
    chains: Array | None
    variance: Any
    averages: dict[str, float]
    weight: float  # of its rows


class ParallelTrainer:
    """Stands in for a `Trainer` during one fit."""

    def __init__(self, cluster: Cluster, batch_size: int) -> None:
        self._cluster = cluster
        self._slots = _deal(cluster.sizes, cluster.n_slots, batch_size)
        sizes = [piece.n_rows for pieces in self._slots for piece in pieces]
        self._n_steps = sum(sizes) / len(sizes) / batch_size  # in a round
        self._chains: dict[int, Array | None] = {}
        self._stride: Parameters | None = None

    def run_epoch(
        self, trainer: Trainer, parameters: Parameters, state: State, data: Rows, step: Step
    ) -> dict[str, float]:
        """As `Trainer.run_epoch`. The parameters change after each round."""
        totals: dict[str, float] = {}
        offset = int(state.rng.integers(len(data)))  # the same for slots that share a shard
        slots = [_shuffled(pieces, offset, state.rng) for pieces in self._slots]
        topology = None if state.topology is None else state.topology.in_use()
        for turn in itertools.zip_longest(*slots):
            pieces = {slot: piece for slot, piece in enumerate(turn) if piece is not None}
            tasks = [
                Assignment(
                    slot, piece.shard, (piece, self._chains.get(slot), state.rng.integers(2**63))
                )
                for slot, piece in pieces.items()
            ]
            lean = replace(state, chains=None, topology=topology)
            # Weights that ran ahead of their variances would make training diverge.
            ahead = (
                parameters if trainer.learns_variance else self._ahead(parameters, step.momentum)
            )
            start = _Round(trainer, ahead, lean, step)
            outcomes = self._cluster.run(data, _train, start, tasks)
            if not any(sizes := [outcome.weight for outcome in outcomes]):
                continue
            self._merge(parameters, state, outcomes, sizes)
            for slot, outcome, size in zip(pieces, outcomes, sizes, strict=True):
                self._chains[slot] = outcome.chains
                for name, value in outcome.averages.items():
                    totals[name] = totals.get(name, 0.0) + value * size / data.n_weighted
        return totals

    def _ahead(self, parameters: Parameters, momentum: float) -> Parameters:
        # After a short round the minibatches' own momentum still swings; the two could resonate.
        swing = max(momentum, _MOST_MOMENTUM) ** (self._n_steps / 2)
        share = min(1 - len(self._slots) ** -_REACH, _MOST_MOMENTUM)
        share = min(share, (1 - swing) / max(2 * swing, 0.5))
        if self._stride is None or not share:
            return parameters
        return Parameters(*(p + share * s for p, s in zip(parameters, self._stride, strict=True)))

    def _merge(
        self, parameters: Parameters, state: State, outcomes: list[_Outcome], sizes: list[float]
    ) -> None:
        merged = _mean_parameters([outcome.parameters for outcome in outcomes], sizes)
        self._stride = Parameters(*map(np.subtract, merged, parameters))
        state.velocity = _mean_parameters([outcome.velocity for outcome in outcomes], sizes)
        trained = [outcome for outcome in outcomes if outcome.weight]
        state.chains = trained[0].chains
        state.activity = _mean([o.activity for o in trained], [o.weight for o in trained])
        if state.variance is not None:  # the weights are precisions too
            state.variance = 1 / _mean(
                [1 / o.variance for o in trained], [o.weight for o in trained]
            )
        for part, values in zip(parameters, merged, strict=True):
            part[...] = values


def _train(rows: Rows, start: _Round, piece: _Segment, chains: Array | None, seed: int) -> _Outcome:
    """On a worker. It changes none of its arguments, which other tasks may share."""
    chosen = interleaved_rows(len(rows), piece.start, piece.start + piece.n_rows, piece.offset)
    weights = rows.weights_of(chosen)
    weight = len(chosen) if weights is None else float(weights.sum())
    if not weight:
        return _Outcome(start.parameters, start.state.velocity, None, chains, None, {}, 0.0)
    rows = rows.over(take_rows(rows.root, chosen)).weighted(weights)
    parameters = start.parameters.astype(rows.dtype, copy=True)
    state = replace(start.state.copy(rows.dtype), chains=chains, rng=np.random.default_rng(seed))
    averages = start.trainer.run_epoch(parameters, state, rows, start.step)
    carried = state.velocity, state.activity, state.chains, state.variance
    return _Outcome(parameters, *carried, averages, weight)


def _deal(sizes: tuple[int, ...], n_slots: int, batch_size: int) -> list[list[_Segment]]:
    """Cut the shards into pieces of about a round each, and give each slot equally many.

    A slot takes every n-th shard, which spreads sorted data, and shares at most two with others.
    """
    n_slots = max(1, min(n_slots, sum(sizes) // batch_size))
    longest = min(_STEPS_PER_ROUND * batch_size, -(-sum(sizes) // n_slots))
    pieces = []
    for shard in sorted(range(len(sizes)), key=lambda shard: shard % n_slots):
        n_pieces = -(-sizes[shard] // longest)
        cuts = [sizes[shard] * i // n_pieces for i in range(n_pieces + 1)]
        pieces += [_Segment(shard, start, stop - start) for start, stop in itertools.pairwise(cuts)]
    ends = [len(pieces) * slot // n_slots for slot in range(n_slots + 1)]
    return [pieces[start:stop] for start, stop in itertools.pairwise(ends) if stop > start]


def _shuffled(pieces: list[_Segment], offset: int, rng: np.random.Generator) -> list[_Segment]:
    """Shard by shard, so that each is read once."""
    shards = [list(group) for _, group in itertools.groupby(pieces, lambda piece: piece.shard)]
    order = rng.permutation(len(shards))
    return [piece._replace(offset=offset) for index in order for piece in shards[index]]


def _mean(arrays: list[Any], sizes: list[float]) -> Array:
    """In a fixed order, so that the result does not depend on who finished first."""
    mean: Array = arrays[0] * (sizes[0] / sum(sizes))
    for array, size in zip(arrays[1:], sizes[1:], strict=True):
        mean += array * (size / sum(sizes))
    return mean


def _mean_parameters(each: list[Parameters], sizes: list[float]) -> Parameters:
    return Parameters(*(_mean(list(parts), sizes) for parts in zip(*each, strict=True)))
