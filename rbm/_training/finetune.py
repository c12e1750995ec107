"""Fine-tuning a network on labels, and the rules for when to stop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from .._data.rows import Rows
from .._linalg.arrays import Array, Indices, blocks
from .cd import LARGEST_WEIGHT, DivergenceError
from .network import Network
from .optimizers import Method
from .schedules import value_at


class Score(NamedTuple):
    """How well some rows are classified. Lower is better, and the error counts first."""

    error: float
    loss: float


def hold_out(labels: Indices, fraction: float, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Rows to train on and to validate on. Each class gives its share, rounded down."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_held = rank < np.repeat(np.floor(sizes * fraction), sizes)
    return np.sort(order[~is_held]), np.sort(order[is_held])


@dataclass
class FineTuner:
    """Trains a network. Whatever stops it, `result` holds the finite parameters to keep."""

    network: Network
    data: Rows
    labels: Indices
    method: Method
    rates: Array | None
    batch_size: int
    n_epochs: int
    n_softmax_epochs: int
    patience: int | None
    rng: np.random.Generator
    verbose: bool
    history: dict[str, list[float]] = field(default_factory=dict)
    rate: float = math.nan  # the latest, for the message after divergence

    def __post_init__(self) -> None:
        self.result, self.n_result_epochs = self.network.initial, 0

    @ignoring_float_errors
    def run(self, stopping: str | None, validation_fraction: float) -> None:
        """Train under a stop rule. With too few rows to hold any out, no rule applies."""
        everything = np.arange(len(self.labels))
        train, held = hold_out(self.labels, validation_fraction if stopping else 0, self.rng)
        if not held.size:
            for epoch, vector in self._epochs(everything, "loss"):
                self._keep(epoch, vector)
            return
        self._run_validated(train, held)
        if stopping == "cross_entropy":
            self._refit(everything, self._score(self.result, train).loss)

    def _run_validated(self, train: Indices, held: Indices) -> None:
        """Keep the epoch with the best validation score, and stop once none improves."""
        best, lowest_loss, last_gain = Score(math.inf, math.inf), math.inf, 0
        for epoch, vector in self._epochs(train, "loss"):
            score = self._score(vector, held)
            self._record(validation_error=score.error, validation_loss=score.loss)
            has_gained = score.error < best.error or score.loss < lowest_loss
            if has_gained or epoch <= self.n_softmax_epochs:
                last_gain = epoch
            lowest_loss = min(lowest_loss, score.loss)
            if score < best:
                best = score
                self._keep(epoch, vector)
            if self.patience is not None and epoch - last_gain >= self.patience:
                return

    def _refit(self, rows: Indices, target: float) -> None:
        """Train again down to the target loss. Until then the first run's result stands."""
        for epoch, vector in self._epochs(rows, "refit_loss"):
            if epoch == self.n_epochs or self._score(vector, rows).loss <= target:
                self._keep(epoch, vector)
                return

    def _keep(self, epoch: int, vector: Array) -> None:
        self.result, self.n_result_epochs = vector.copy(), epoch

    def _epochs(self, rows: Indices, name: str) -> Iterator[tuple[int, Array]]:
        """Train from the pre-trained weights, and give them after each epoch, counted from 1."""
        network, vector = self.network, self.network.initial.copy()
        with Bar("Fine-tuning", self.n_epochs, unit="epoch", disable=not self.verbose) as bar:
            for epoch in range(self.n_epochs):
                softmax_only = epoch < self.n_softmax_epochs
                if epoch in (0, self.n_softmax_epochs):
                    free = vector[-network.softmax_size :] if softmax_only else vector
                    optimizer = self.method.start(free)
                objective = partial(network.loss_and_gradient, vector, softmax_only=softmax_only)
                self.rate, loss = value_at(self.rates, epoch, self.method.default_rate), 0.0
                for batch in self.data.batches(self.batch_size, self.rng, rows):
                    on_batch = partial(objective, self.data[batch], self.labels[batch])
                    loss += optimizer.step(on_batch, self.rate) * len(batch) / len(rows)
                if not np.abs(vector).max() < LARGEST_WEIGHT:
                    raise DivergenceError
                self._record(**{name: loss})
                bar.note = f"loss={loss:.4f}"
                bar.advance()
                yield epoch + 1, vector

    def _score(self, vector: Array, rows: Indices) -> Score:
        mistakes, loss = 0, 0.0
        for block in blocks(len(rows), self.network.width):
            labels = self.labels[rows[block]]
            log_probabilities = self.network.log_probabilities(vector, self.data.block(rows[block]))
            mistakes += int(np.sum(log_probabilities.argmax(axis=1) != labels))
            loss -= float(log_probabilities[np.arange(len(labels)), labels].sum(dtype=np.float64))
        return Score(mistakes / len(rows), loss / len(rows))

    def _record(self, **values: float) -> None:
        for name, value in values.items():
            self.history.setdefault(name, []).append(value)
