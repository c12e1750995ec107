"""A graph with the evidence and the parameters of one query, as a batch of rows."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..._checks import Shape, broadcast
from ..._kernels.numerics import compensated
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import allocating, kernel
from ..._runtime.memory import require_memory
from .arrays import (
    FREE,
    NO_SLOTS,
    Factors,
    Parameters,
    States,
    entry_of,
    factors_in,
    logit_of,
    row_of,
    value_at,
)
from .blocks.block import Handle
from .blocks.edges import ENTRIES, Edges
from .blocks.unary import Unary
from .layout import Layout
from .naming.alignment import Axis
from .naming.evidence import check_evidence


class Row(NamedTuple):
    """One row of a problem."""

    factors: Factors
    logits: Floats
    states: Integers


class Problem:
    """What a solver is asked about.

    Attributes
    ----------
    layout, parameters : the graph, and its numbers for this query
    shape, n_rows : the batch's
    is_free : for each variable, unless it is observed or its logits leave one state in every row
    """

    def __init__(
        self,
        layout: Layout,
        evidence: Mapping[Any, Any] | None,
        parameters: Mapping[Handle, Any] | None,
    ) -> None:
        self.layout = layout
        observed, values, cases = check_evidence(layout.names, evidence)
        self._new = new = _check_parameters(layout, parameters, cases)
        shapes = {f"parameters[{h.kind} {i}]": new[h][1] for i, h in enumerate(new)}
        self.shape = broadcast(**shapes, evidence=values.shape[:-1])
        self.n_rows = math.prod(self.shape)
        self.parameters = self._with_parameters(new) if self.n_rows else layout.parameters
        if values.ndim > 1:
            values = np.broadcast_to(values, (*self.shape, observed.size))
        if self.n_rows:
            self._fix(observed, values.reshape(math.prod(values.shape[:-1]), observed.size))
        self.is_free: Flags = self.parameters.states[0] == FREE

    def row(self, row: int) -> Row:
        """The arrays of one row, which must not be written to."""
        logits, values, bounds, states = (a[min(row, len(a) - 1)] for a in self.parameters)
        return Row(self.layout.factors._replace(values=values, bounds=bounds), logits, states)

    def only(self, row: int) -> Self:
        """The problem of one row."""
        rows = (a if len(a) == 1 else a[row : row + 1] for a in self.parameters)
        one = self.replaced(Parameters._make(rows))
        one.shape, one.n_rows = (), 1
        return one

    def replaced(self, parameters: Parameters) -> Self:
        """The problem with other numbers."""
        other = copy.copy(self)
        other.parameters = parameters
        return other

    def given(self, variables: Integers, states: Integers) -> Self:
        """For a problem of one row, a batch that fixes more variables at each row of `states`."""
        fixed = np.repeat(self.parameters.states, len(states), axis=0)
        fixed[:, variables] = states
        batch = self.replaced(self.parameters._replace(states=fixed))
        batch.shape, batch.n_rows, batch.is_free = (len(states),), len(states), fixed[0] == FREE
        return batch

    def support(self) -> Self:
        """The problem with 0 for every finite term, which allows the same states."""
        new = dict(self._new)
        for handle, block in self.layout.of_kind(Edges).items():  # whose sums may have overflowed
            weights, batch = new.get(handle, (block.parameters, ()))
            new[handle] = np.where(weights > -np.inf, 0.0, weights), batch
        logits, values, *_ = (np.where(np.isinf(x), x, 0.0) for x in self._with_parameters(new))
        values.setflags(write=False)
        return self.replaced(self.parameters._replace(logits=logits, values=values))

    def log_score(self, states: Integers) -> Floats:
        """The unnormalised log p of states, whose leading axes broadcast with the batch."""
        layout = self.layout
        shape = broadcast(states=states.shape[:-1], parameters=self.shape)
        require_memory(24 * math.prod(shape), "the scores")
        pairs = np.stack([_numbers(states.shape[:-1], shape), _numbers(self.shape, shape)], axis=1)
        states = states.reshape(math.prod(states.shape[:-1]), layout.n_variables)
        scores = np.empty(len(pairs))
        _score(layout.factors, layout.states, self.parameters, states, pairs, scores)
        return scores.reshape(shape)

    def _with_parameters(self, new: Mapping[Handle, tuple[Any, Shape]]) -> Parameters:
        layout, arrays = self.layout, self.layout.parameters._asdict()
        batches: dict[str, list[Shape]] = {}
        for handle, (_, batch) in new.items():
            is_unary = isinstance(layout.blocks[handle], Unary)
            for name in ["logits"] if is_unary else ["values", "bounds"]:
                batches.setdefault(name, []).append(batch)
        for name, shapes in batches.items():
            n_rows = self.n_rows if any(shapes) else 1
            require_memory(n_rows * arrays[name].nbytes, "the parameters")
            arrays[name] = np.repeat(arrays[name], n_rows, axis=0)
        parameters, values = Parameters(**arrays), {h: value for h, (value, _) in new.items()}
        if any(isinstance(layout.blocks[handle], Edges) for handle in new):
            # Repeated pairs add up, so all the edges are written again.
            parameters.values[:, : ENTRIES * layout.n_edges] = 0.0
            values = {h: block.parameters for h, block in layout.of_kind(Edges).items()} | values
        for handle, value in values.items():
            layout.blocks[handle].write(value, self.shape, layout.places[handle], parameters)
        parameters.values.setflags(write=False)
        return parameters

    def _fix(self, observed: Integers, values: Integers) -> None:
        logits, layout = self.parameters.logits, self.layout
        may_force = np.isinf(logits).any() or (
            layout.names.has_categorical and layout.states.sizes.min() == 1
        )
        forced = _forced(layout.states, logits) if may_force else self.parameters.states
        if len(forced) > 1 and forced.max(initial=FREE) == FREE:
            forced = forced[:1]
        if observed.size:
            n_rows = max(len(forced), len(values))
            require_memory(n_rows * forced[0].nbytes, "the evidence")
            forced = np.repeat(forced, n_rows // len(forced), axis=0)
            forced[:, observed] = values
        self.parameters = self.parameters._replace(states=forced)


@allocating
def _forced(states: States, logits: Floats) -> Integers:
    """In each row, the state of the variables that have just one allowed in every row."""
    forced = np.full((len(logits), states.sizes.size), FREE, np.int32)
    for v in range(states.sizes.size):
        for row in range(len(logits)):
            if states.slots[v] == NO_SLOTS:
                n_allowed, forced[row, v] = 1 + (abs(logits[row, v]) < math.inf), logits[row, v] > 0
            else:
                n_allowed = 0
                for state in range(states.sizes[v]):
                    if logits[row, states.slots[v] + state] > -math.inf:
                        n_allowed, forced[row, v] = n_allowed + 1, state
            if n_allowed != 1:
                for earlier in range(row + 1):
                    forced[earlier, v] = FREE
                break
    return forced


@kernel
def _score(
    factors: Factors,
    states: States,
    parameters: Parameters,
    values: Integers,
    pairs: Integers,
    out: Floats,
) -> None:
    """Each pair is a row of `values` and a row of `parameters`."""
    for i in range(out.size):
        state, row = values[pairs[i, 0]], pairs[i, 1]
        own, logits = factors_in(factors, parameters, row), row_of(parameters.logits, row)
        score = (0.0, 0.0)
        for v in range(state.size):
            score = compensated.plus(score, logit_of(states, logits, v, state[v]))
        for a in range(factors.offsets.size):
            score = compensated.plus(score, value_at(own, a, entry_of(own, states, a, state)))
        out[i] = compensated.value_of(score)


def _numbers(shape: Shape, whole: Shape) -> Integers:
    """For each place in a broadcast shape, the number of the row that it comes from."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), whole).ravel()


def _check_parameters(
    layout: Layout, parameters: Mapping[Handle, Any] | None, cases: Axis
) -> dict[Handle, tuple[Any, Shape]]:
    if parameters is not None and not isinstance(parameters, Mapping):
        raise ValueError(
            f"parameters must map handles to values, as in {{edges: weights}}, not be a "
            f"{type(parameters).__name__}"
        )
    blocks = [(h, layout.block_of(h, ""), value) for h, value in (parameters or {}).items()]
    return {h: block.check(block.aligned(value, layout.names, cases)) for h, block, value in blocks}
