"""What a layer of units can do.

A layer with bias b has p(s) ∝ exp(-energy(s, b) + s·drive), and its input is b + drive. Arrays
have one row for each example.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._linalg.arrays import Array

Scheme: TypeAlias = Literal["analytic", "finite_difference"]

# Past this input a probability is 0 or 1 to any precision, and soon denormal, which slows products.
LARGEST_EXPONENT = {4: 60.0, 8: 600.0}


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
        raise NotImplementedError("only finitely many states can be listed")


class VisibleUnits(Units):
    """Units that hold the data."""

    name: ClassVar[str]
    # Under learning_rate="auto", how far the start magnifies the data on its way up and back down.
    start_gain: ClassVar[float] = 1.0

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

    def redraw(
        self, inputs: Array, states: Array, clamp: NDArray[np.bool_], rng: np.random.Generator
    ) -> Array:
        """A draw given that the clamped units keep their states."""
        return np.where(clamp, states, self.sample(inputs, rng))

    @abstractmethod
    def check_range(self, lowest: float, highest: float, deviation: float) -> None:
        """Refuse training data that the units cannot hold, and warn if it would saturate them."""

    @abstractmethod
    def check_states(self, values: Array) -> None:
        """Refuse values that have no probability."""

    @abstractmethod
    def variances(self, means: Array) -> Array:
        """Each unit's variance, where its bias alone gives it this mean."""

    @abstractmethod
    def most_rate(self, n_hidden: int, mean_square: float) -> float:
        """A cap on the "auto" learning rate, given the mean of ‖v‖² as the step sees the data."""

    @abstractmethod
    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The bias that alone would explain the means of so many rows."""


class IndependentUnits(VisibleUnits):
    """Visible units that do not interact, so that each has a conditional of its own."""

    @abstractmethod
    def nodes(self, bias: Array, weights: Array) -> tuple[Array, Array]:
        """Values and log widths, a row for each unit, that sum or integrate its conditional."""


class HiddenUnits(Units):
    """Binary units that describe the data."""

    def mode(self, inputs: Array) -> Array:
        """A most probable state."""
        return (inputs > 0).astype(inputs.dtype)

    @abstractmethod
    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The gradient of Σ cotangent·means in the inputs."""
