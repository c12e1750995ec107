"""Which kernel sends each factor's messages, what that costs, and the scratch that it needs."""

import threading

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.memory import allocate
from ..._runtime.simd import padded
from .._errors import IntractableError
from .._model.arrays import Factors, running_starts
from .._model.layout import Layout
from . import tables, weighted

# COUNTS count the binary variables that are on. STATE_COUNTS count those in one state.
EDGES, TABLES, COUNTS, STATE_COUNTS, WEIGHTED = range(5)

MOST_TERMS = 4 * 10**9  # of one weighted count: its variables' steps, times its totals
_TERMS_PER_LINK, _ENTRIES_PER_LINK = 8, 4  # take as long as a plain link
_COARSER = "round the weights to a coarser unit, or give the total an upper bound"


def kinds_of(layout: Layout, own: Integers) -> Integers:
    """The kind of each of these factors, which are in ascending order."""
    kinds = np.full(own.size, TABLES, np.uint8)
    kinds[: np.searchsorted(own, layout.n_edges)] = EDGES
    kinds[np.searchsorted(own, layout.factors.first_count) :] = COUNTS
    if (places := _general_counts(layout, own)).size:
        n_terms = _measure_counts(layout, layout.factors, own[places])[0]
        kinds[places] = np.where(n_terms, WEIGHTED, STATE_COUNTS)
    return kinds


class Workspace:
    """The costs and the scratch of some factors' messages, in one row of a query.

    Attributes
    ----------
    lengths : how many links each factor has
    work : the time that each takes, in links of a plain count
    """

    def __init__(self, layout: Layout, factors: Factors, own: Integers) -> None:
        self._layout, self._scratch = layout, dict[int, tuple[Floats, Floats, Floats]]()
        self.lengths = self.work = np.diff(factors.starts)
        first_table, first_count = np.searchsorted(own, [layout.n_edges, factors.first_count])
        own_tables, general = own[first_table:first_count], own[_general_counts(layout, own)]
        self._pyramid, self._cells, self._weighted = 7, 0, general  # an edge's pyramid
        self._buffers = 2, padded(max(4, int(self.lengths[own[first_count:]].max(initial=0))))
        if own_tables.size or general.size:
            self.work = self.lengths.copy()
            self._fit_vectors(factors, np.concatenate([own_tables, general]))
        if own_tables.size:
            entries = np.empty(own_tables.size, np.int64)
            tables.measure(factors, own_tables, layout.states.sizes, entries)
            self._pyramid = max(self._pyramid, int(entries.max()))
            self.work[own_tables] += entries // _ENTRIES_PER_LINK
        if general.size:
            self._fit_weighted(factors, general)

    def kind_of(self, count: int) -> int:
        """The kind of kernel that updates a count factor."""
        if self._layout.is_plain[count]:
            return COUNTS
        return WEIGHTED if count in self._weighted else STATE_COUNTS

    def scratch(self) -> tuple[Floats, Floats, Floats]:
        """The calling thread's buffers for one factor's links, its pyramid, and its cells."""
        if (thread := threading.get_ident()) not in self._scratch:
            self._scratch[thread] = (
                np.empty(self._buffers),
                allocate((self._pyramid,), np.float64, "a table", "split it into factors"),
                allocate((2, self._cells), np.float64, "a weighted count", _COARSER),
            )
        return self._scratch[thread]

    def release(self) -> None:
        """Give up the scratch, which a batch would otherwise hold once for each row."""
        self._scratch.clear()

    def _fit_vectors(self, factors: Factors, chosen: Integers) -> None:
        n_states = 2 * self.lengths[chosen]
        if self._layout.names.has_categorical:
            ends = running_starts(self._layout.states.sizes[factors.members])
            n_states = ends[factors.starts[chosen + 1]] - ends[factors.starts[chosen]]
        self._buffers = 4, max(self._buffers[1], padded(int(n_states.max())))

    def _fit_weighted(self, factors: Factors, counts: Integers) -> None:
        n_steps, n_totals, n_cells = _measure_counts(self._layout, factors, counts)
        n_terms = n_steps * n_totals.astype(np.float64)
        if n_terms.max() > MOST_TERMS:
            scope = self._layout.names.describe(self._layout.scope(counts[n_terms.argmax()]))
            raise IntractableError(
                f"the weighted count over {scope} would take {n_terms.max():.1e} terms in each "
                f"sweep, past the limit of {MOST_TERMS:.0e}; {_COARSER}"
            )
        self._weighted, self._cells = counts[n_steps > 0], int(n_cells[n_steps > 0].max(initial=0))
        self.work[counts] += n_steps * n_totals // _TERMS_PER_LINK


def _general_counts(layout: Layout, own: Integers) -> Integers:
    """The places in `own` of the counts that are not plain."""
    first = int(np.searchsorted(own, layout.factors.first_count))
    return first + np.flatnonzero(~layout.is_plain[own[first:]])


def _measure_counts(layout: Layout, factors: Factors, counts: Integers) -> Integers:
    sizes = np.empty((counts.size, 3), np.int64)
    weighted.measure(factors, counts, layout.states, sizes)
    return sizes.T
