"""Fine-tuning a network on labels, and the rules for when to stop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from .._data.rows import Rows
from .._linalg.arrays import Array, Indices
from .cd import LARGEST_WEIGHT, DivergenceError
from .network import Network
from .optimizers import Method
from .schedules import value_at
from .stopping import hold_out


class Score(NamedTuple):
    """How well some rows are classified. Lower is better, and the error counts first."""

    error: float
    loss: float


_UNSCORED = Score(math.inf, math.inf)


class Examples(NamedTuple):
    """Weighted rows, and a label for each."""

    data: Rows
    labels: Indices


@dataclass
class FineTuner:
    """Trains a network. Whatever stops it, `result` holds the finite parameters to keep."""

    network: Network
    method: Method
    rates: Array | None
    batch_size: int
    epochs: range  # counted from 0 over all fits
    n_softmax_epochs: int
    patience: int | None
    rng: np.random.Generator
    verbose: bool
    history: dict[str, list[float]]
    watch: Callable[[int, Array], object]  # sees each epoch, and stops training by returning True
    rate: float = math.nan  # the latest, for the message after divergence

    def __post_init__(self) -> None:
        self.result, self.n_result_epochs = self.network.initial, self.epochs.start
        self.is_stopped = False

    @ignoring_float_errors
    def run(
        self, examples: Examples, held: Examples | None, stopping: str | None, fraction: float
    ) -> None:
        """Train under a stop rule. With too few rows to hold any out, no rule applies."""
        train = examples
        if held is None and stopping:
            data, held_data = hold_out(*examples, fraction, self.rng)
            if held_data is not None:
                train, held = examples._replace(data=data), examples._replace(data=held_data)
        if held is None or not stopping:
            for epoch, vector, _ in self._epochs(train, held):
                self._keep(epoch, vector)
            return
        self._run_validated(train, held)
        if stopping == "cross_entropy" and train is not examples and not self.is_stopped:
            self._refit(examples, self._score(self.result, train).loss)

    def _run_validated(self, train: Examples, held: Examples) -> None:
        """Keep the epoch with the best validation score, and stop once none improves."""
        best, last_gain = _UNSCORED, self.epochs.start
        if self.epochs.start:  # a warm start must not lose what it had
            best = self._score(self.result, held)
        lowest_loss = best.loss
        for epoch, vector, score in self._epochs(train, held):
            has_gained = score.error < best.error or score.loss < lowest_loss
            if has_gained or epoch <= self.n_softmax_epochs:
                last_gain = epoch
            lowest_loss = min(lowest_loss, score.loss)
            if score < best:
                best = score
                self._keep(epoch, vector)
            if self.patience is not None and epoch - last_gain >= self.patience:
                return

    def _refit(self, examples: Examples, target: float) -> None:
        """Train again down to the target loss. Until then the first run's result stands."""
        for epoch, vector, _ in self._epochs(examples, None, is_refit=True):
            if epoch == self.epochs.stop or self._score(vector, examples).loss <= target:
                self._keep(epoch, vector)
                return

    def _keep(self, epoch: int, vector: Array) -> None:
        self.result, self.n_result_epochs = vector.copy(), epoch

    def _epochs(
        self, train: Examples, held: Examples | None, *, is_refit: bool = False
    ) -> Iterator[tuple[int, Array, Score]]:
        """Train from the initial weights, and give them after each epoch, counted from 1."""
        network, vector, score = self.network, self.network.initial.copy(), _UNSCORED
        title = "Refitting on all rows" if is_refit else "Fine-tuning"
        with Bar(title, len(self.epochs), unit="epoch", disable=not self.verbose) as bar:
            for epoch in self.epochs:
                softmax_only = epoch < self.n_softmax_epochs
                if epoch in (self.epochs.start, self.n_softmax_epochs):
                    free = vector[-network.softmax_size :] if softmax_only else vector
                    optimizer = self.method.start(free)
                objective = partial(network.loss_and_gradient, vector, softmax_only=softmax_only)
                self.rate, loss = value_at(self.rates, epoch, self.method.default_rate), 0.0
                for batch in train.data.batches(self.batch_size, self.rng):
                    on_batch = partial(objective, train.data.block(batch), train.labels[batch])
                    loss += optimizer.step(on_batch, self.rate) * len(batch)
                if not np.abs(vector).max() < LARGEST_WEIGHT:
                    raise DivergenceError
                loss /= train.data.n_weighted
                self._record(**{"refit_loss" if is_refit else "loss": loss})
                bar.note = f"loss={loss:.4f}"
                if held is not None:
                    score = self._score(vector, held)
                    self._record(validation_error=score.error, validation_loss=score.loss)
                    bar.note += f", validation error={score.error:.1%}"
                bar.advance()
                self.is_stopped = bool(self.watch(epoch + 1, vector))
                yield epoch + 1, vector, score
                if self.is_stopped:
                    return

    def _score(self, vector: Array, examples: Examples) -> Score:
        data, mistakes, loss = examples.data, 0.0, 0.0
        for rows, weights in data.weighted_blocks(self.network.width):
            labels = examples.labels[rows]
            logs = self.network.log_probabilities(vector, data.block(rows))
            mistakes += math.fsum(weights[logs.argmax(axis=1) != labels])
            loss -= float(weights @ logs[np.arange(len(labels)), labels])
        return Score(mistakes / data.n_weighted, loss / data.n_weighted)

    def _record(self, **values: float) -> None:
        for name, value in values.items():
            self.history.setdefault(name, []).append(value)
