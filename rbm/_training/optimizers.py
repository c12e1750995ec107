"""Ways to lower a minibatch's loss. Each changes a vector in place."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy.optimize import minimize

from .._linalg import kernels
from .._linalg.arrays import Array

# The loss and its gradient at the vector's current values.
Objective: TypeAlias = Callable[[], tuple[float, Array]]
OptimizerName: TypeAlias = Literal["adam", "sgd", "cg"]


class Optimizer(Protocol):
    """Keeps what it needs between the steps on one vector."""

    def step(self, objective: Objective, rate: float) -> float:
        """Move the vector, and return the loss before the move."""


class Momentum:
    """Stochastic gradient descent with momentum."""

    _MOMENTUM = 0.9

    def __init__(self, vector: Array) -> None:
        self._vector, self._velocity = vector, np.zeros_like(vector)

    def step(self, objective: Objective, rate: float) -> float:
        """Move the vector, and return the loss before the move."""
        loss, gradient = objective()
        constants = np.array([rate, self._MOMENTUM], gradient.dtype)
        kernels.step_with_momentum(self._vector, self._velocity, gradient, constants)
        return loss


class Adam:
    """Steps scaled by each parameter's own gradients (Kingma and Ba 2015)."""

    _MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.999

    def __init__(self, vector: Array, epsilon: float) -> None:
        self._vector, self._epsilon, self._n_steps = vector, epsilon, 0
        self._mean, self._square = np.zeros_like(vector), np.zeros_like(vector)

    def step(self, objective: Objective, rate: float) -> float:
        """Move the vector, and return the loss before the move."""
        loss, gradient = objective()
        self._n_steps += 1
        constants = (
            rate / (1 - self._MEAN_DECAY**self._n_steps),
            1 - self._MEAN_DECAY,
            1 - self._SQUARE_DECAY,
            1 - self._SQUARE_DECAY**self._n_steps,
            self._epsilon,
        )
        kernels.step_with_adam(
            self._vector, self._mean, self._square, gradient, np.array(constants, gradient.dtype)
        )
        return loss


class ConjugateGradient:
    """Three Polak-Ribière line searches on each large batch (Hinton and Salakhutdinov 2006)."""

    _LINE_SEARCHES = 3

    def __init__(self, vector: Array) -> None:
        self._vector = vector

    def step(self, objective: Objective, rate: float) -> float:
        """Move the vector, and return the loss before the move."""
        losses = []

        def evaluate(point: Array) -> tuple[float, Array]:
            self._vector[...] = point
            loss, gradient = objective()
            losses.append(loss)
            return loss, gradient.astype(np.float64)

        best = self._vector.astype(np.float64)
        try:
            options = {"maxiter": self._LINE_SEARCHES, "gtol": 1e-12}
            best = minimize(evaluate, best, jac=True, method="CG", options=options).x
        finally:  # never leave a trial point behind
            self._vector[...] = best
        return losses[0]


class Method(NamedTuple):
    """How to start an optimiser on a vector, and what "auto" means for it."""

    start: Callable[[Array], Optimizer]
    default_rate: float
    default_batch_size: int


def choose_method(name: OptimizerName, epsilon: float, n_inputs: int) -> Method:
    """The method of this name. `epsilon` is Adam's.

    Adam moves every weight by about its rate, so a unit with few inputs needs a higher one.
    """
    rate = float(np.clip(0.08 / n_inputs**0.5, 0.003, 0.05))
    return {
        "adam": Method(partial(Adam, epsilon=epsilon), rate, 100),
        "sgd": Method(Momentum, 0.1, 100),
        "cg": Method(ConjugateGradient, 1.0, 1000),  # its line searches ignore the rate
    }[name]
