"""Answering a `GraphCall` on NumPy arrays, with each row's gradient."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._kernels.numerics.arrays import Flags, Floats
from ..._runtime.floats import ignoring_float_errors
from ..._runtime.lazy import lazy
from ...graph import Handle, Inference
from ...graph._model.problem import Problem
from ...graph._options import Options
from ...graph._planner import Planner, require_feasible
from ...graph._queries import warn_unless_converged
from .call import GraphCall, Role, Slot
from .covariance import covariances

_Reader: TypeAlias = Callable[[Inference], Floats]

# Below this share of the largest weight, a state's chance has too few digits to divide by it. That
# of a binary variable's off state is a difference from 1.
_LEAST_WEIGHT, _LEAST_OFF_WEIGHT = 1e-40, 1e-8


@ignoring_float_errors
def answer(
    call: GraphCall,
    arrays: Sequence[NDArray[Any]],
    wanted: Sequence[int],
    dtype: DTypeLike,
    *,
    refuses_infeasible: bool,
) -> list[NDArray[Any]]:
    """The result, and then its gradient in the wanted arrays. That is 0 in an impossible row."""
    arrays, is_invalid = _sanitised(call, arrays)
    found = _Answer(call, call.arguments(arrays))
    is_infeasible = np.False_
    if call.query != "log_score":
        if refuses_infeasible and not found.problem.has_cases:
            require_feasible(found.problem, found.result._beliefs.infeasible)
        is_infeasible = np.asarray(found.result.log_partition) == -np.inf
    value, *gradients = results = [
        np.array(each, dtype, order="C")
        for each in (found.value, *(found.gradient(call.slots[i]) for i in wanted))
    ]
    batch = value.shape[: value.ndim - len(call.shape)]
    for gradient in gradients:
        gradient[np.broadcast_to(is_infeasible, batch)] = 0.0
    if call.query == "expectation":
        is_invalid = is_invalid | (~np.isfinite(found.value) & ~is_infeasible)
    for each in results:
        each[np.broadcast_to(is_invalid, batch)] = np.nan
    return results


def _sanitised(
    call: GraphCall, arrays: Sequence[NDArray[Any]]
) -> tuple[list[NDArray[Any]], Flags | np.bool_]:
    """Unless the call is strict, replace what the graph would refuse; and the rows that had any."""
    sanitised = list(arrays)
    is_invalid: Flags | np.bool_ = np.False_
    for i, (slot, array) in enumerate(zip(call.slots, arrays, strict=True)):
        if call.strict or not slot.has_gradient:
            continue
        if slot.role == "likelihoods":
            is_sound = (array >= 0) & (array < np.inf)
        else:
            is_sound = array == array if slot.key.kind == "unary" else array < np.inf
        if not is_sound.all():
            sanitised[i] = np.where(is_sound, array, 1)
            is_invalid = is_invalid | ~is_sound.all(axis=tuple(range(-len(slot.shape), 0)))
    return sanitised, is_invalid


class _Answer:
    """A query with all its arguments."""

    def __init__(self, call: GraphCall, given: dict[Role, Any]) -> None:
        self._call, self._given = call, given
        self.problem = self._problem_of(call.planner, {})

    @lazy
    def result(self) -> Inference:
        """For a score, the beliefs are the statistics of the states."""
        planner = self._call.planner
        if self._call.query != "log_score":
            return self._infer(planner, self.problem)
        return Inference(
            planner.observe(self.problem, self._given["states"]), self._solver(planner), None
        )

    @lazy
    def value(self) -> Floats:
        """Of the query."""
        if self._call.query == "log_score":
            return self.problem.log_score(self._given["states"])
        if self._call.query == "log_partition":
            return np.asarray(self.result.log_partition)
        if self._call.query == "expectation":
            return np.asarray((self._cotangent * self.result.probabilities).sum(axis=(-2, -1)))
        return (
            self.result.marginals_array if len(self._call.shape) == 1 else self.result.probabilities
        )

    def gradient(self, slot: Slot) -> Floats:
        """In one array, for each row."""
        if slot.role == "parameters":
            return self._slope(lambda result: result.belief(slot.key))
        (v,), (size,) = self.problem.layout.names.scope([slot.key]), slot.shape
        weights = np.asarray(self._given["likelihoods"][slot.key], np.float64)
        slopes = self._slope(lambda result: result.probabilities[..., v, :size])
        gradient = np.where(weights > 0, slopes / weights, 0.0)
        least = np.full(size, _LEAST_WEIGHT)
        least[0] = _LEAST_OFF_WEIGHT if self.problem.layout.slots[v] < 0 else least[0]
        is_lost = weights <= least * weights.max(axis=-1, keepdims=True)
        for state in range(size if self._call.query != "log_score" else 0):
            if is_lost[..., state].any():
                own = self._gradient_at(slot.key, weights, state)
                np.copyto(gradient[..., state], own, where=is_lost[..., state])
        return gradient

    def _slope(self, read: _Reader) -> Floats:
        """The gradient in the terms of log p whose beliefs are read."""
        return self._covariance(read) if self._call.query == "expectation" else read(self.result)

    def _gradient_at(self, name: Hashable, weights: Floats, state: int) -> Floats:
        """In one weight. Z is linear in it, with the Z of that state alone as its slope."""
        only = np.broadcast_to(np.arange(weights.shape[-1]) == state, weights.shape)
        likelihoods = self._given["likelihoods"] | {name: only}
        other = _Answer(self._call, self._given | {"likelihoods": likelihoods})
        ratio = np.exp(other.result.log_partition - self.result.log_partition)
        if self._call.query == "log_partition":
            return np.asarray(ratio)
        change = self._cotangent * (other.result.probabilities - self.result.probabilities)
        return np.where(ratio > 0, ratio * change.sum(axis=(-2, -1)), 0.0)

    @lazy
    def _cotangent(self) -> Floats:
        """For each state. One that is not finite counts only if its probability can move."""
        given, probabilities = self._given["cotangent"], self.result.probabilities
        if given.ndim < probabilities.ndim:
            given = np.stack([np.zeros_like(given), given], axis=-1)
        can_move = (probabilities > 0) & (probabilities < 1)
        return np.where(can_move | np.isfinite(given), given, 0.0).astype(np.float64)

    @lazy
    def _covariance(self) -> Callable[[_Reader], Floats]:
        planner = (marked := self._call.marked).graph._planner
        return covariances(
            marked,
            np.broadcast_to(self.result.probabilities, self._cotangent.shape),
            np.nan_to_num(self._cotangent, posinf=0.0, neginf=0.0),
            lambda more: self._infer(planner, self._problem_of(planner, more)),
        )

    def _problem_of(self, planner: Planner, more: Mapping[Handle, Any]) -> Problem:
        evidence, likelihoods = self._given["evidence"], self._given["likelihoods"]
        return Problem(planner.layout, evidence, self._given["parameters"] | more, likelihoods)

    def _solver(self, planner: Planner) -> Any:
        return functools.partial(planner.infer, method=self._call.method, options=Options())

    def _infer(self, planner: Planner, problem: Problem) -> Inference:
        solution = (solve := self._solver(planner))(problem)
        warn_unless_converged(solution.beliefs.progress, "log Z and its gradient may be far off")
        return Inference(solution, solve, Options().atol)
