"""Belief propagation on some components, for one row of a query."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._checks import InfeasibleError
from ..._distribution import Cardinality
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.lazy import lazy
from ..._runtime.memory import require_memory
from ..._runtime.threads import run_blocks
from .._model.arrays import FREE, NO_SLOTS, Messages, aranges, running_starts
from .._model.beliefs import Beliefs
from .._model.blocks.edges import BOTH_ON, ENTRIES
from .._model.layout import Layout
from .._model.problem import Row
from .._simplify.components import Subgraph
from . import counts, edges, links, tables, vectors, weighted
from .links import CULPRIT, REPORT_SIZE, Sweep
from .vectors import Vectors
from .workspace import COUNTS, EDGES, STATE_COUNTS, TABLES, WEIGHTED, Workspace

# Terms of this size that cancel leave seven digits of the others.
_MOST_CANCELLED = 1e9
_LINKS_PER_CALL = 1 << 20  # keeps Ctrl-C prompt
_BYTES_PER_STATE = 72  # of each link, at the peak of propagation
_WORK_PER_LINK = 3  # in the units of `run_blocks`


class FactorGroup(NamedTuple):
    """Factors that one kernel updates in turn."""

    kind: int
    order: Integers
    is_disjoint: bool  # so that threads may share them


class Propagation:
    """Messages, and the beliefs and the estimate of log Z that follow from them.

    Attributes
    ----------
    logits : those of the row, with -inf for each state that the evidence rules out
    receivers : for each entry of `messages.sent`, the belief that it adds to
    """

    def __init__(self, layout: Layout, row: Row, subgraph: Subgraph, *, maximise: bool) -> None:
        self.layout, self.row, self.subgraph, self.maximise = layout, row, subgraph, maximise
        self.workspace = Workspace(layout, row.factors, subgraph.factors)
        self.logits, self.receivers = row.logits.copy(), row.factors.members
        self._categorical: Integers = np.empty(0, np.int64)
        self._places: Integers = np.empty(0, np.int64)
        fixed = np.flatnonzero(row.states != FREE)
        if layout.names.has_categorical:
            self._add_vectors(fixed[layout.slots[fixed] != NO_SLOTS])
        self.logits[fixed] = np.where(row.states[fixed], np.inf, -np.inf)
        log_zs = np.zeros(row.factors.offsets.size)
        self.messages = Messages(np.zeros(self.receivers.size), self.logits.copy(), log_zs)
        self.lengths = self.workspace.lengths

    def _add_vectors(self, fixed: Integers) -> None:
        """Make room for the messages to categorical variables, and fix some of those."""
        (sizes, slots, *_), own = self.layout.states, self.subgraph.variables
        self._categorical, members = own[slots[own] != NO_SLOTS], self.receivers
        lengths = np.where(slots[members] != NO_SLOTS, sizes[members], 0)
        lengths *= np.repeat(self._is_own, self.workspace.lengths)
        require_memory(_BYTES_PER_STATE * int(lengths.sum()), "the messages", "use fewer states")
        self._places = members.size + running_starts(lengths)
        self.receivers = np.concatenate([members, aranges(slots[members], lengths)])
        self.logits[aranges(slots[fixed], sizes[fixed])] = -np.inf
        self.logits[slots[fixed] + self.row.states[fixed]] = 0.0
        allowed = running_starts(self.logits > -np.inf)
        starts = slots[self._categorical]
        is_empty = allowed[starts] == allowed[starts + sizes[self._categorical]]
        if is_empty.any():
            raise InfeasibleError(self.layout.no_state_for(variable=self._categorical[is_empty][0]))

    @property
    def vectors(self) -> Vectors:
        """Where the states of the variables lie."""
        return Vectors(self.layout.states, self._places)

    def send(self, group: FactorGroup, sweep: Sweep) -> Floats:
        """Update a group of factors, and return the report that `links` describes."""
        reports: list[Floats] = [np.full(REPORT_SIZE, -1.0)]

        def send(order: Integers) -> None:
            self.update(group.kind, order, sweep, report := reports[0].copy())
            reports.append(report)

        if group.is_disjoint:
            work = _WORK_PER_LINK * int(self.workspace.work[group.order[0]])
            run_blocks(lambda block: send(group.order[block]), group.order.size, work)
        else:
            for order in self.chunks(group.order, 1):
                send(order)
        report: Floats = reports[-1] if len(reports) <= 2 else np.max(reports, axis=0)
        if report[CULPRIT] >= 0:
            raise InfeasibleError(self.layout.no_state_for(int(report[CULPRIT])))
        return report

    def update(self, kind: int, order: Integers, sweep: Sweep, report: Floats) -> None:
        """Update factors of one kind."""
        shared = self.row.factors, order, self.messages, sweep, report
        if kind == EDGES and self._has_plain_edges:
            edges.send(*shared, self._weights)
            return
        buffers, pyramid, cells = self.workspace.scratch()
        if kind <= TABLES:
            tables.send(*shared, buffers, self.vectors, pyramid)
        elif kind == COUNTS:
            (counts.send_maxima if self.maximise else counts.send_sums)(*shared, buffers)
        elif kind == STATE_COUNTS:
            counts.send_to_states(*shared, buffers, self.vectors)
        else:
            weighted.send(*shared, buffers, self.vectors, cells)

    def refresh(self) -> None:
        """Recompute the beliefs from the messages."""
        links.refresh(self.receivers, self.logits, self.messages)

    def without_counts(self) -> Floats:
        """The beliefs, less the messages from count factors."""
        factors, sent = self.row.factors, self.messages.sent.copy()
        sent[: (first := factors.starts[factors.first_count])] = 0.0
        if self._places.size:
            sent[self._places[0] : self._places[first]] = 0.0
        return self.messages.beliefs - np.bincount(self.receivers, sent, self.logits.size)

    def log_odds(self) -> Floats:
        """The beliefs, with a categorical variable's relative to its likeliest state."""
        return self._normalised(maximise=True)[0]

    def log_partition(self) -> float:
        """The Bethe estimate, which is exact for a forest, once each factor's term is recorded."""
        n, own = self.layout.n_variables, self.subgraph.variables
        terms, cancelled = np.zeros((2, n))
        links.variable_terms(self.row.factors, self.row.logits[:n], self.messages, terms, cancelled)
        self.check_cancellation(cancelled[own].max(initial=0.0))
        terms[self._categorical] = 0.0
        of_categorical = self._normalised(maximise=False)[1]
        return float(terms[own].sum() + of_categorical + self.messages.log_zs.sum())

    def check_cancellation(self, cancelled: float) -> None:
        """Refuse to give an exact result that rounding would spoil."""
        refuse_cancellation(cancelled)

    def write(self, beliefs: Beliefs, row: int, log_partition: float) -> None:
        """Write the marginals, and add to log Z."""
        own, logs = self.subgraph.variables, self._normalised(maximise=False)[0]
        beliefs.log_partition[row] += log_partition
        beliefs.logits[row, own] = 1 / (1 + np.exp(-logs[own]))
        if (own := self._categorical).size:
            slots = aranges(self.layout.slots[own], self.layout.states.sizes[own])
            beliefs.logits[row, own], beliefs.logits[row, slots] = 0.0, np.exp(logs[slots])
        self.workspace.release()

    @staticmethod
    def beliefs_by_row(
        rows: Mapping[int, "Propagation"], n_rows: int, factors: Integers, size: int
    ) -> Floats:
        """Some factors' beliefs in each row. With two arguments bound, this is a `Deferred`."""
        beliefs = np.zeros((n_rows, factors.size, size))
        for row, propagation in rows.items():
            if not (own := factors[is_own := propagation._is_own[factors]]).size:
                break
            if own[0] >= propagation.row.factors.first_count:
                beliefs[row, is_own] = propagation.count_belief(int(own[0]))
            else:
                beliefs[row, is_own] = propagation.table_beliefs(own, size)
            propagation.workspace.release()
        return beliefs

    def table_beliefs(self, factors: Integers, size: int) -> Floats:
        """The probability of each entry, for tables of one size."""
        beliefs, cavities = np.empty((factors.size, size)), self.workspace.scratch()[0][0]
        tables.beliefs(self.row.factors, factors, self.messages, self.vectors, cavities, beliefs)
        return beliefs

    def count_belief(self, factor: int) -> Floats:
        """The probability of each total."""
        factors, (buffers, _, cells) = self.row.factors, self.workspace.scratch()
        low, high, _ = factors.bounds[factor - factors.first_count]
        shared = factors, factor, self.messages, self.vectors
        scores = np.full(self.layout.totals[factor - factors.first_count] + 1, -np.inf)
        if (kind := self.workspace.kind_of(factor)) == WEIGHTED:
            weighted.scores(*shared, buffers[0], cells, scores)
            belief: Floats = np.exp(scores - scores.max())
            belief /= belief.sum()
            return belief
        if kind == COUNTS:
            own = slice(*factors.starts[factor : factor + 2])
            odds: Floats = self.messages.beliefs[factors.members[own]] - self.messages.sent[own]
        else:
            counts.gather_odds(*shared, False, buffers)
            odds = buffers[2, : scores.size - 1]
        scores[low : high + 1] = factors.values[factors.offsets[factor] :][low : high + 1]
        return np.exp(Cardinality(odds, scores).count_log_pmf())

    def chunks(self, order: Integers, passes: int) -> list[Integers]:
        """Cut a group into chunks, so that no call of a kernel takes long."""
        work = passes * int(self.workspace.work[order].sum()) if order.size > 1 else 0
        if work <= _LINKS_PER_CALL:
            return [order] if order.size else []
        return np.array_split(order, min(order.size, -(-work // _LINKS_PER_CALL)))

    @lazy
    def _weights(self) -> Floats:
        return self.row.factors.values[BOTH_ON : ENTRIES * self.layout.n_edges : ENTRIES].copy()

    @lazy
    def _has_plain_edges(self) -> bool:
        return self.layout.has_plain_edges(self.row.factors.values)

    @lazy
    def _is_own(self) -> Flags:
        is_own = np.zeros(self.row.factors.offsets.size, np.bool_)
        is_own[self.subgraph.factors] = True
        return is_own

    def _normalised(self, *, maximise: bool) -> tuple[Floats, float]:
        if not self._categorical.size:
            return self.messages.beliefs, 0.0
        logs = self.messages.beliefs.copy()
        return logs, vectors.normalise(self.layout.states, self._categorical, logs, maximise)


def split(items: Integers, labels: Integers) -> list[Integers]:
    """Cut wherever the label changes."""
    return np.split(items, np.flatnonzero(labels[1:] != labels[:-1]) + 1) if items.size else []


def refuse_cancellation(cancelled: float) -> None:
    """Raise if terms that cancel are so large that they leave too few digits."""
    if cancelled > _MOST_CANCELLED:
        raise ValueError(
            f"every allowed state involves terms beyond {_MOST_CANCELLED:.0e} that would round the "
            f"others away; use -inf for a hard constraint, or scale the parameters down"
        )
