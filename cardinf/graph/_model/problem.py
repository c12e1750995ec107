"""A graph with the evidence and the parameters of one query, as a batch of rows."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..._checks import Shape, broadcast
from ..._kernels.numerics import compensated
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import kernel
from ..._runtime.memory import require_memory
from .arrays import (
    FREE,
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
from .naming.evidence import check_evidence, items_of
from .weighing import forced_states, weighed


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
    shape, n_rows, cases : the batch's, and any labels of its last axis
    has_cases : whether the evidence has batch axes
    is_free : for each variable, unless it is observed or its logits leave one state in every row
    offsets, conflicts : as in `Weighed`; solvers see neither
    """

    def __init__(
        self,
        layout: Layout,
        evidence: Any,
        parameters: Mapping[Handle, Any] | None,
        likelihoods: Mapping[Any, Any] | None = None,
    ) -> None:
        self.layout, known = layout, check_evidence(layout.names, evidence, likelihoods)
        self.cases, self.has_cases = known.cases, bool(known.shape)
        self._new = new = _check_parameters(layout, parameters, known.cases)
        shapes = {f"parameters[{h.kind} {i}]": new[h][1] for i, h in enumerate(new)}
        self.shape = broadcast(**shapes, evidence=known.shape)
        self.n_rows = math.prod(self.shape)
        own = self._with_parameters(new) if self.n_rows else layout.parameters
        log_weights = known.log_weights if self.n_rows else []
        logits, self.offsets, self.conflicts = weighed(layout, own.logits, log_weights, self.shape)
        self.parameters, values = own._replace(logits=logits), known.states
        if values.ndim > 1:
            values = np.broadcast_to(values, (*self.shape, known.observed.size))
        self.is_free: Flags = own.states[0] == FREE
        if self.n_rows:
            n_cases = math.prod(values.shape[:-1])
            self._fix(known.observed, values.reshape(n_cases, values.shape[-1]))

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

    def take(self, rows: Integers) -> Self:
        """The batch of some rows, without offsets. It fixes whatever all of those fix."""
        arrays = (a[rows] if a.shape[0] > 1 else a for a in self.parameters)
        part = self.replaced(Parameters._make(arrays))
        part.parameters.values.setflags(write=False)
        part.shape = rows.shape
        part.n_rows = rows.size
        part.offsets = np.zeros(1)
        part.conflicts = {}
        part._fix(np.flatnonzero(~self.is_free), part.parameters.states[:, ~self.is_free])
        return part

    def fixed_by_row(self) -> Integers:
        """As `parameters.states`, with the variables that only some rows fix."""
        forced = forced_states(self.layout.states, self.parameters.logits)
        return np.where(self.is_free, forced, self.parameters.states)

    def replaced(self, parameters: Parameters) -> Self:
        """The problem with other numbers."""
        other = copy.copy(self)
        other.parameters = parameters
        return other

    def given(self, variables: Integers, states: Integers) -> Self:
        """With more variables fixed in each row. A problem of one row becomes a batch."""
        fixed = np.repeat(own := self.parameters.states, len(states) // len(own), axis=0)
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
        terms = self.parameters.logits, self._with_parameters(new).values
        logits, values = (np.where(np.isinf(x), x, 0.0) for x in terms)
        values.setflags(write=False)
        return self.replaced(self.parameters._replace(logits=logits, values=values))

    def log_score(self, states: Integers) -> Floats:
        """The unnormalised log p of states, whose leading axes broadcast with the batch."""
        offsets = self.offsets.reshape(self.shape if self.offsets.size > 1 else ())
        return self.relative_score(states) + offsets

    def relative_score(self, states: Integers) -> Floats:
        """The same without the offsets."""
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
        has_constants = layout.names.has_categorical and layout.states.sizes.min() == 1
        may_force = has_constants or np.isinf(logits).any()
        forced = layout.parameters.states
        if may_force:
            forced = forced_states(layout.states, logits)
            forced[:, forced.min(axis=0) == FREE] = FREE
        if len(forced) > 1 and forced.max(initial=FREE) == FREE:
            forced = forced[:1]
        if observed.size:
            n_rows = max(len(forced), len(values))
            require_memory(n_rows * forced[0].nbytes, "the evidence")
            forced = np.repeat(forced, n_rows // len(forced), axis=0)
            forced[:, observed] = values
        self.parameters, self.is_free = self.parameters._replace(states=forced), forced[0] == FREE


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
    items = items_of(parameters, "parameters", "handles")
    blocks = [(handle, layout.block_of(handle, ""), value) for handle, value in items]
    return {h: block.check(block.aligned(value, layout.names, cases)) for h, block, value in blocks}
