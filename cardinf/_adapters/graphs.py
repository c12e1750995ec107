"""A factor graph's log Z as a function of a list of arrays, of any library.

The arrays are those of the parameters and the evidence that may be traced. They are given the same
number of batch axes, so that a mapped axis can go in front of them all. Their gradients are the
beliefs, which come from the same pass as log Z.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._checks import Shape, broadcast
from .._kernels.numerics.arrays import Flags
from .._runtime.floats import ignoring_float_errors
from ..graph import FactorGraph, Handle, Inference
from ..graph._graph import _warn_unless_converged
from ..graph._model.blocks.counts import Count
from ..graph._model.naming.evidence import check_evidence
from ..graph._model.problem import Problem
from ..graph._options import Method, Options, check_method
from ..graph._planner import require_feasible

NO_SECOND_DERIVATIVE = (
    "a graph's log_partition has first derivatives only; for a Hessian-vector product, take "
    "differences of its gradient in float64"
)


class GraphCall:
    """All of a call that is not traced. Later changes to the graph do not affect it.

    Unless it is strict, a row with no allowed state gives -inf and zero gradients, and NaN stays
    within its row.
    """

    def __init__(self, graph: FactorGraph, method: Method, strict: bool) -> None:
        if not isinstance(graph, FactorGraph):
            raise ValueError(f"graph must be a FactorGraph, not a {type(graph).__name__}")
        self._planner, self._method, self._strict = graph._planner, check_method(method), strict
        self._parameters: dict[Handle, Any] = {}
        self._evidence: dict[Hashable, Any] = {}
        self._handles: list[Handle] = []  # of the first arrays
        self._observed: list[Hashable] = []  # of the others
        self._batches: dict[str, Shape] = {}  # of what is not traced
        self.shapes: list[Shape] = []  # of each array's belief, without batch axes

    def take(
        self,
        parameters: Mapping[Handle, Any] | None,
        evidence: Mapping[Any, Any] | None,
        native: type,
        counts: Callable[[int], Any],
    ) -> list[Any]:
        """Keep the constants, and return the `native` arrays. `counts` is for callables."""
        layout, arrays, observed = self._planner.layout, [], []
        for name, value in _items(evidence, "evidence", "names"):
            if isinstance(value, native):
                observed.append(value)
                self._observed.append(name)
            else:
                self._evidence[name] = value.copy() if isinstance(value, np.ndarray) else value
        layout.names.scope(self._observed)
        _, states, cases = check_evidence(layout.names, self._evidence)
        self._batches["evidence"] = states.shape[:-1]
        for i, (handle, value) in enumerate(_items(parameters, "parameters", "handles")):
            block = layout.block_of(handle, "")
            if isinstance(block, Count) and callable(value):
                value = value(counts(block.shape[0]) + block.first)
            if not isinstance(value, native):
                name = f"parameters[{handle.kind} {i}]"
                value = block.aligned(value, layout.names, cases)
                checked, self._batches[name] = block.check(value)
                self._parameters[handle] = checked
                continue
            array: Any = value
            if tuple(array.shape)[max(0, array.ndim - len(block.shape)) :] != block.shape:
                block.check(np.broadcast_to(0.0, array.shape))  # raises unless it broadcasts
            arrays.append(array)
            self._handles.append(handle)
            self.shapes.append(block.shape)
        arrays += observed
        self.shapes += [()] * len(observed)
        rank = len(self.batch_shape(arrays))
        return [
            array[(None,) * missing] if (missing := rank + len(own) - array.ndim) else array
            for array, own in zip(arrays, self.shapes, strict=True)
        ]

    def is_parameter(self, index: int) -> bool:
        """Whether an array has a gradient. Evidence has none."""
        return index < len(self._handles)

    def batch_shape(self, arrays: Sequence[Any]) -> Shape:
        """Of log Z."""
        names = [f"{handle.kind} array {i}" for i, handle in enumerate(self._handles)]
        names += [f"evidence[{name!r}]" for name in self._observed]
        batches = {
            name: tuple(array.shape)[: max(0, array.ndim - len(own))]
            for name, array, own in zip(names, arrays, self.shapes, strict=True)
        }
        return broadcast(**batches, **self._batches)

    @ignoring_float_errors
    def answer(
        self, arrays: Sequence[NDArray[Any]], wanted: Sequence[int], dtype: DTypeLike
    ) -> list[NDArray[Any]]:
        """log Z, and then each row's gradient in the wanted arrays."""
        given = dict(zip(self._handles, arrays, strict=False))
        evidence = self._evidence | dict(zip(self._observed, arrays[len(given) :], strict=True))
        is_invalid = np.False_ if self._strict else self._mend(given)
        problem = Problem(self._planner.layout, evidence, self._parameters | given)
        solve = functools.partial(self._planner.infer, method=self._method, options=Options())
        beliefs = (solution := solve(problem)).beliefs
        if self._strict:
            require_feasible(problem, beliefs)
        _warn_unless_converged(beliefs.progress, "log Z and its gradient may be far off")
        result = Inference(solution, solve, Options().atol)
        found = [result.log_partition, *(result.belief(self._handles[i]) for i in wanted)]
        found = [np.asarray(each, dtype, order="C") for each in found]
        if beliefs.infeasible or is_invalid.any():
            is_infeasible = np.isin(np.arange(problem.n_rows), list(beliefs.infeasible))
            for i, each in enumerate(found):
                each[is_infeasible.reshape(problem.shape)] = 0.0 if i else -np.inf
                each[np.broadcast_to(is_invalid, problem.shape)] = np.nan
        return found

    def _mend(self, given: dict[Handle, NDArray[Any]]) -> Flags | np.bool_:
        """Replace the values that the graph would refuse, and return the rows that had some."""
        is_invalid: Flags | np.bool_ = np.False_
        for (handle, array), own in zip(given.items(), self.shapes, strict=False):
            is_sound = array == array if handle.kind == "unary" else array < np.inf
            if not is_sound.all():
                given[handle] = np.where(is_sound, array, 0)
                is_invalid = is_invalid | ~is_sound.all(axis=tuple(range(-len(own), 0)))
        return is_invalid


def _items(mapping: Any, name: str, keys: str) -> list[tuple[Any, Any]]:
    if mapping is not None and not hasattr(mapping, "items"):
        raise ValueError(f"{name} must map {keys} to values, not be a {type(mapping).__name__}")
    return [] if mapping is None else list(mapping.items())
