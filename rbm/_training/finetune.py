"""Fine-tuning a network on labels, and the rules for when to stop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from .._data.rows import Rows
from .._linalg.arrays import Array, Indices
from .cd import LARGEST_WEIGHT, DivergenceError
from .network import Network
from .optimizers import Method
from .schedules import value_at
from .stopping import hold_out, stop_early

_PLATEAU = 0.5  # as a share of the labels' entropy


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
    plateau_updates: int  # for which patience waits until the loss has fallen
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
            for epoch, _ in self._epochs(vector := self.network.initial.copy(), train, held):
                self._keep(vector, epoch)
            return
        self._run_validated(train, held)
        if stopping == "cross_entropy" and train is not examples and not self.is_stopped:
            self._refit(examples, self._score(self.result, train).loss)

    def _run_validated(self, train: Examples, held: Examples) -> None:
        """Keep the epoch with the best validation score, and stop once none improves."""
        # A warm start must not lose what it had.
        before = self._score(self.result, held) if self.epochs.start else None
        vector = self.network.initial.copy()
        epochs, keep = self._epochs(vector, train, held), partial(self._keep, vector)
        chance = entropy(np.bincount(train.labels, train.data.weights))
        n_batches = train.data.n_weighted / self.batch_size

        def is_starting(epoch: int) -> bool:
            """Where no feature tells the class alone, the loss is flat before it falls."""
            is_flat = self.history["loss"][-1] > _PLATEAU * chance
            is_early = epoch * n_batches < self.plateau_updates
            return epoch <= self.n_softmax_epochs or (is_flat and is_early)

        stop_early(epochs, keep, self.patience, is_starting, before)

    def _refit(self, examples: Examples, target: float) -> None:
        """Train again down to the target loss. Until then the first run's result stands."""
        vector = self.network.initial.copy()
        for epoch, _ in self._epochs(vector, examples, None, is_refit=True):
            if epoch == self.epochs.stop or self._score(vector, examples).loss <= target:
                self._keep(vector, epoch)
                return

    def _keep(self, vector: Array, epoch: int) -> None:
        self.result, self.n_result_epochs = vector.copy(), epoch

    def _epochs(
        self, vector: Array, train: Examples, held: Examples | None, *, is_refit: bool = False
    ) -> Iterator[tuple[int, Score]]:
        """Train the vector in place, and give the score after each epoch, counted from 1."""
        network, score = self.network, _UNSCORED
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
                yield epoch + 1, score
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
