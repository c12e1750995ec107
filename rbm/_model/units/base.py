"""What a layer of units can do.

A layer with bias b has p(s) ∝ exp(-energy(s, b) + s·drive), and its input is b + drive. Arrays
have one row for each example.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._linalg.arrays import Array, Indices, blocks

Scheme: TypeAlias = Literal["analytic", "finite_difference"]
LogRatios: TypeAlias = Callable[[Array, Indices, Indices], Array]

# Past this input a probability is 0 or 1 to any precision, and soon denormal, which slows products.
LARGEST_EXPONENT = {4: 60.0, 8: 600.0}
_CACHE_FACTOR = 16  # smaller blocks, since each is passed over several times


class Units(ABC):
    """What every layer can do."""

    @abstractmethod
    def mean(self, inputs: Array) -> Array:
        """The expected state."""

    @abstractmethod
    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """An exact draw."""

    def mean_and_sample(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Both, sharing what work they can."""
        return self.mean(inputs), self.sample(inputs, rng)

    @abstractmethod
    def energy(self, states: Array, bias: Array) -> Array:
        """The layer's own term of the energy."""

    @abstractmethod
    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        """log Σ exp(-energy(s, bias) + s·drive) over the states s."""

    @abstractmethod
    def count_states(self, n_units: int) -> float:
        """The number of allowed states, which may be infinite."""

    def states(self, n_units: int, width: int) -> Iterator[Array]:
        """All allowed states, in blocks that suit temporaries of this width."""
        for rows in blocks(int(self.count_states(n_units)), width):
            yield self.states_at(np.arange(rows.start, rows.stop), n_units)

    def states_at(self, numbers: Indices, n_units: int) -> Array:
        """The states that have these places in the list."""
        raise NotImplementedError("only finitely many states can be listed")


class VisibleUnits(Units):
    """Units that hold the data."""

    name: ClassVar[str]
    # Under init="auto", how far the start magnifies the data on its way up and back down.
    start_gain: ClassVar[float] = 1.0
    variance: Any = 1.0  # of each real unit given its input, and 1 for the others

    @property
    def is_real(self) -> Any:
        """Whether the units are Gaussian: one flag, or one for each."""
        return False

    def with_variance(self, variance: Any) -> Self:
        """The same units, of which the real ones have these variances."""
        return self

    def select(self, units: Any) -> Self:
        """The layer that some of the units form, when the others are known."""
        return self

    @property
    def length(self) -> Any:
        """What multiplies the hidden bias: a number, or a column with one for each row."""
        return 1.0

    def like(self, block: Any) -> Self:
        """The units whose states are comparable with these dense or sparse rows."""
        return self

    def spread_over(self, n_rows: int) -> Self:
        """The units for so many persistent chains, whose lengths follow those of these."""
        return self

    def given(self, inputs: Array, known: NDArray[np.bool_]) -> Array:
        """The inputs under which the other units follow their conditional, once `settled`."""
        return inputs

    def settled(self, states: Array, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The known units, and those that their states force to be off."""
        return known

    def redraw(
        self, inputs: Array, states: Array, clamp: NDArray[np.bool_], rng: np.random.Generator
    ) -> Array:
        """A draw given that the clamped units keep their states."""
        return np.where(clamp, states, self.sample(self.given(inputs, clamp), rng))

    def log_normalisers(self, bias: Array, drive: Array) -> Array:
        """Each unit's term of `log_normaliser`."""
        raise NotImplementedError("these units cannot be summed out one by one")

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        sums: Array = self.log_normalisers(bias, drive).sum(axis=-1)
        return sums

    @abstractmethod
    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        """Refuse values that the units cannot hold. A scaled range may be overshot by so much."""

    def in_range(self, block: Any, overshoot: float = 0.0) -> Any:
        """A dense or sparse block, once it has passed `check_range`."""
        if (values := block.data if sparse.issparse(block) else block).size:
            ends = (float(end.reduce(values, axis=None)) for end in (np.fmin, np.fmax))
            self.check_range(next(ends), next(ends), overshoot)
        return block

    def check_spread(self, deviation: float) -> None:
        """Warn if training data with this standard deviation would saturate the units."""

    @abstractmethod
    def check_states(self, values: Array) -> None:
        """Refuse values that have no probability."""

    @abstractmethod
    def variances(self, means: Array) -> Array:
        """Each unit's variance, where its bias alone gives it this mean."""

    def most_rate(self, n_hidden: int, mean_square: float) -> float:
        """A cap on the "auto" learning rate, given the mean of ‖v‖² as the step sees the data."""
        return math.inf

    @abstractmethod
    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The bias that alone would explain the means of so many rows."""


class IndependentUnits(VisibleUnits):
    """Visible units that do not interact, so that each has a conditional of its own."""

    @abstractmethod
    def nodes(self, bias: Array, weights: Array) -> tuple[Array, float]:
        """A row of values for each unit that sum or integrate its conditional, and their width.

        Real units must have variance 1.
        """

    def steps(self, nodes: Array, values: Array) -> Array:
        """What takes each value to its row of nodes, or to others that serve as well."""
        return nodes - values[:, None]


class HiddenUnits(Units):
    """Binary units that describe the data."""

    def mode(self, inputs: Array) -> Array:
        """A most probable state."""
        return (inputs > 0).astype(inputs.dtype)

    def log_ratios(self, inputs: Array) -> LogRatios:
        """The function that gives what ``shifts[which]`` adds to log Z of ``inputs[rows]``."""
        before = self.log_normaliser(inputs, np.zeros(1))

        def of(shifts: Array, which: Indices, rows: Indices) -> Array:
            after = np.empty(len(rows))
            for part in blocks(len(rows), _CACHE_FACTOR * inputs.shape[1]):
                after[part] = self.log_normaliser(inputs[rows[part]], shifts[which[part]])
            return after - before[rows]

        return of

    @abstractmethod
    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The gradient of Σ cotangent·means in the inputs."""
