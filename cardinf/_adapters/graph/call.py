"""A query of a factor graph as a function of a list of arrays, of any library.

The arrays are the arguments that may be traced. They are given the same number of batch axes, so
that a mapped axis can go in front of them all.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._checks import Shape, broadcast
from ...graph import FactorGraph
from ...graph._model.blocks.counts import Count
from ...graph._model.naming.alignment import Axis
from ...graph._model.naming.columns import columns_of
from ...graph._model.naming.evidence import check_evidence, check_likelihood, items_of
from ...graph._options import Method, check_method
from .covariance import marked

NO_SECOND_DERIVATIVE = (
    "a graph's functions have first derivatives only; for a Hessian-vector product, take "
    "differences of the gradient in float64"
)

# The expectation is Σ cotangent·marginals, whose gradient is the pull-back of the marginals.
Query: TypeAlias = Literal["log_partition", "log_score", "marginals", "expectation"]
Role: TypeAlias = Literal["parameters", "likelihoods", "evidence", "states", "cotangent"]


class Slot(NamedTuple):
    """What one of the arrays is."""

    role: Role
    key: Any  # a handle, a variable's name, or None
    shape: Shape  # without batch axes

    @property
    def has_gradient(self) -> bool:
        """Evidence and states have none."""
        return self.role in {"parameters", "likelihoods"}


class GraphCall:
    """All of a call that is not traced. Later changes to the graph do not affect it.

    Attributes
    ----------
    strict : whether NaN and a row with no allowed state raise; if not, they stay within their row
    slots, shape : one for each array; the result's, without batch axes
    has_cases : whether the evidence may have batch axes, so that a case may be impossible
    """

    def __init__(self, graph: FactorGraph, query: Query, method: Method, strict: bool) -> None:
        if not isinstance(graph, FactorGraph):
            raise ValueError(f"graph must be a FactorGraph, not a {type(graph).__name__}")
        self.planner, self.query = graph._planner, query
        self.method, self.strict, self.has_cases = check_method(method), strict, False
        self.slots: list[Slot] = []
        self.shape: Shape = ()
        self._constants: dict[Role, Any] = {"parameters": {}, "likelihoods": {}, "evidence": {}}
        self._batches: dict[str, Shape] = {}  # of the constants
        if query == "marginals":
            layout, self.marked = self.planner.layout, marked(graph)
            is_binary = (layout.slots < 0).all()
            self.shape = (
                layout.n_variables,
                *[int(layout.states.sizes.max(initial=0))] * (not is_binary),
            )

    def take(self, given: dict[Role, Any], native: Any, counts: Callable[[int], Any]) -> list[Any]:
        """Keep the constants, and return the `native` arrays. `counts` is for callables."""
        layout, names, arrays = self.planner.layout, self.planner.layout.names, []

        def add(slot: Slot, array: Any) -> None:
            self.slots.append(slot)
            arrays.append(array)

        constants, evidence = self._constants, given.get("evidence")
        if evidence is not None and columns_of(evidence):
            constants["evidence"], evidence = copy.copy(evidence), None
        mappings: dict[Role, Any] = {"evidence": evidence, "likelihoods": given["likelihoods"]}
        for role, mapping in mappings.items():
            for name, value in items_of(mapping, role):
                if not isinstance(value, native):
                    is_mutable = isinstance(value, list | set | dict) or hasattr(value, "shape")
                    constants[role][name] = copy.copy(value) if is_mutable else value
                    continue
                shape = (int(names.n_states(names.scope([name]))[0]),) * (role == "likelihoods")
                if shape and tuple(value.shape)[-1:] != shape:
                    check_likelihood(names, name, np.broadcast_to(0.0, value.shape), Axis())
                add(Slot(role, name, shape), value)
        known = check_evidence(names, constants["evidence"], constants["likelihoods"])
        self._batches["evidence"], self.has_cases = known.shape, bool(known.shape or arrays)
        for i, (handle, value) in enumerate(items_of(given["parameters"], "parameters", "handles")):
            block = layout.block_of(handle, "")
            if isinstance(block, Count) and callable(value):
                value = value(counts(block.shape[0]) + block.first)
            if not isinstance(value, native):
                checked = block.check(block.aligned(value, names, known.cases))
                constants["parameters"][handle], self._batches[f"parameters[{handle.kind} {i}]"] = (
                    checked
                )
                continue
            if tuple(value.shape)[max(0, value.ndim - len(block.shape)) :] != block.shape:
                block.check(np.broadcast_to(0.0, value.shape))  # raises unless it broadcasts
            add(Slot("parameters", handle, block.shape), value)
        if "states" in given and isinstance(states := given["states"], native):
            if tuple(states.shape)[-1:] != (layout.n_variables,):
                names.states_of(np.broadcast_to(0, states.shape))  # raises
            add(Slot("states", None, (layout.n_variables,)), states)
        elif "states" in given:
            constants["states"] = names.states_of(given["states"])
            self._batches["states"] = constants["states"].shape[:-1]
        rank = len(self.batch_shape(arrays))
        return [
            array[(None,) * missing] if (missing := rank + len(slot.shape) - array.ndim) else array
            for array, slot in zip(arrays, self.slots, strict=True)
        ]

    def pulled_back(self) -> Self:
        """From the marginals to the expectation, which takes a cotangent after their arrays."""
        other = copy.copy(self)
        other.query, other.shape = "expectation", ()
        other.slots = [*self.slots, Slot("cotangent", None, self.shape)]
        return other

    def batch_shape(self, arrays: Sequence[Any]) -> Shape:
        """Of the result."""
        batches = {}
        for i, ((role, key, shape), array) in enumerate(zip(self.slots, arrays, strict=True)):
            title = f"{key.kind} array {i}" if role == "parameters" else f"{role}[{key!r}]"
            batches[role if key is None else title] = tuple(array.shape)[
                : max(0, array.ndim - len(shape))
            ]
        return broadcast(**batches, **self._batches)

    def result_shapes(self, arrays: Sequence[Any], wanted: Sequence[int]) -> list[Shape]:
        """Of the result, and then of each row's gradient in the wanted arrays."""
        batch = self.batch_shape(arrays)
        return [batch + own for own in (self.shape, *(self.slots[i].shape for i in wanted))]

    def arguments(self, arrays: Sequence[NDArray[Any]]) -> dict[Role, Any]:
        """The constants together with the arrays. States become indices."""
        found = dict(self._constants)
        for role in {slot.role for slot in self.slots}:
            own = {s.key: x for s, x in zip(self.slots, arrays, strict=True) if s.role == role}
            found[role] = found[role] | own if role in found else own[None]
            if role == "states":
                found[role] = self.planner.layout.names.states_of(found[role])
        return found
