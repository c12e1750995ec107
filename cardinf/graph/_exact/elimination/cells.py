"""One thread's cells, and the passes over them in pieces that leave Ctrl-C a turn."""

import itertools
import math

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.compensated import LARGEST_FLOAT, SHRINK
from ...._runtime.compiler import allocating
from ...._runtime.memory import allocate
from ...._runtime.simd import WIDTH, aligned, padded
from ..._model.problem import Problem
from ..progress import Advance, ignore
from . import floats, leaves, passes
from . import program as p
from .draws import Draws, follow
from .leaves import NO_CENTRE, Centre, Query
from .passes import EXPONENTS, MANTISSAS, POSTERIORS, Piece
from .program import Program
from .terms import new_pattern

_TERMS_AT_ONCE = 30_000_000
_PICKS_AT_ONCE = 1 << 22


@allocating
def _aligned(block: Floats) -> Floats:
    """Called from Python, the macro itself would compile in every process."""
    view: Floats = aligned(block)
    return view


class Cells:
    """Room for up to n_groups·n_lanes rows of a problem at a time.

    Attributes
    ----------
    array : (groups, planes, cells, lanes), for the rows that were loaded last
    scales : for each of those, what was taken out of its leaves
    log_z : of each, after `add_up`
    """

    def __init__(
        self,
        program: Program,
        problem: Problem,
        *,
        n_groups: int = 1,
        n_lanes: int = 1,
        has_posteriors: bool = False,
        advance: Advance = ignore,
    ) -> None:
        self._program, self._problem, self._advance = program, problem, advance
        shape = n_groups, POSTERIORS + has_posteriors, padded(p.n_cells(program)), n_lanes
        block = allocate((math.prod(shape) + WIDTH,), np.float64, "exact inference")
        self._room: Floats = _aligned(block)[: block.size - WIDTH].reshape(shape)
        self.array = self._room
        self.scales = np.empty((n_groups * n_lanes, 2))
        self._entries = np.empty(program.most_leaf_cells, np.int64)
        self._pattern, self._pieces = new_pattern(program), _cut(program)

    def load(self, rows: range, centre: Centre = NO_CENTRE) -> None:
        """Write the leaves of some rows, as logarithms."""
        layout, parameters = self._problem.layout, self._problem.parameters
        self._query = Query(layout.factors, layout.states, parameters, rows.start, rows.stop)
        self._rows, self.array = rows, self._room[: -(-len(rows) // self._room.shape[3])]
        leaves.load(self._program, self._query, centre, self.array, self._entries, self.scales)

    def exponentiate(self) -> None:
        """Turn the leaves from logarithms into numbers."""
        leaves.exponentiate(self._program, self.array)

    def add_up(self, *, tries_floats: bool = False) -> Floats:
        """Return each row's distance, as in `leaves.close`. Floats serve only `share_down`."""
        self.exponentiate()
        self._is_in_floats = tries_floats and self._add_up_floats()
        for piece, n_terms in [] if self._is_in_floats else self._pieces:
            passes.add_up(self._program, self._for_passes(), self._pattern, piece)
            self._advance(n_terms * len(self.array))
        self.array[:, POSTERIORS:] = 0.0
        self.log_z, distances = np.empty((2, len(self._rows)))
        leaves.close(self._program, self.array, self.scales, self.log_z, distances)
        return distances

    def _add_up_floats(self) -> bool:
        """Return whether that worked. If not, the leaves are as they were."""
        program, cells, done = self._program, self._for_passes(), 0.0
        if not floats.convert_leaves(program, self.array):
            return False
        for piece, n_terms in self._pieces:
            if not floats.add_up(program, cells, self._pattern, piece):
                break
            self._advance(n_terms * len(cells))
            done += n_terms * len(cells)
        else:
            roots = program.steps[program.roots, p.OUT]
            if self.array[:, MANTISSAS, roots].all():  # only exponents can `explain` a zero
                self.array[:, EXPONENTS, roots] = 0.0
                return True
        self._advance(-done)
        floats.restore_leaves(program, self.array)
        return False

    def maximise(self) -> Floats:
        """Return each row's distance likewise."""
        for piece, n_terms in self._pieces:
            passes.maximise(self._program, self._for_passes(), self._pattern, piece)
            self._advance(n_terms * len(self.array))
        roots = self.array[:, passes.LOGS, self._program.steps[self._program.roots, p.OUT], 0]
        farthest = np.abs(roots).max(axis=1)
        return np.where(farthest < np.inf, np.minimum(farthest / SHRINK, LARGEST_FLOAT), np.inf)

    def share_down(self, of_logits: Floats, of_values: Floats) -> None:
        """After `add_up`, add to the beliefs."""
        share_down = floats.share_down if self._is_in_floats else passes.share_down
        for piece, n_terms in reversed(self._pieces):
            share_down(self._program, self._for_passes(), self._pattern, piece)
            self._advance(n_terms * len(self.array))
        self.gather(of_logits, of_values)

    def gather(self, of_logits: Floats, of_values: Floats) -> None:
        """Add the leaves' posteriors to the beliefs."""
        leaves.gather(self._program, self._query, self.array, self._entries, of_logits, of_values)

    def follow(self, states: Integers, key: np.uint64, *, is_mode: bool) -> None:
        """After `add_up` or `maximise`, write the rows' states. Each row must allow some."""
        n_steps, n_draws, cells = len(self._program.steps), states.shape[2], self._for_passes()
        block = max(1, min(n_draws, _PICKS_AT_ONCE // n_steps))
        picks, thresholds = np.empty((n_steps, block), np.int64), np.empty(len(self._pattern.terms))
        for first in range(0, n_draws, block):
            draws = Draws(
                states, self._rows.start, first, min(n_draws, first + block), key, is_mode
            )
            follow(self._program, cells, self._pattern, draws, picks, thresholds)

    def explain(self, row: int) -> str:
        """Why a row allows no state: the first table that has only zeros."""
        program, layout = self._program, self._problem.layout
        group, lane = divmod(row - self._rows.start, self.array.shape[3])
        exponents = self.array[group, EXPONENTS, :, lane]
        if (leaf := _first_empty(exponents, program.leaves[:, p.START])) is not None:
            subject, is_variable = (
                program.leaves[leaf, p.SOURCE],
                program.leaves[leaf, p.KIND] == p.LOGITS,
            )
        else:
            step = _first_empty(exponents, program.steps[:, p.OUT]) or 0
            subjects = program.steps[:-1, p.SUBJECT]
            named = np.flatnonzero(subjects != p.NONE)
            subject = subjects[named[min(int(np.searchsorted(named, step)), named.size - 1)]]
            is_variable = subject < layout.n_variables
            subject += 0 if is_variable else layout.factors.first_count - layout.n_variables
        return (
            layout.no_state_for(variable=subject) if is_variable else layout.no_state_for(subject)
        )

    def _for_passes(self) -> Floats:
        array: Floats = self.array
        return array.reshape(array.shape[:3]) if array.shape[3] == 1 else array


def _first_empty(exponents: Floats, starts: Integers) -> int | None:
    is_empty = np.maximum.reduceat(exponents[: starts[-1]], starts[:-1]) == -np.inf
    return int(is_empty.argmax()) if is_empty.any() else None


def _cut(program: Program) -> list[tuple[Piece, float]]:
    """Pieces of about equal work, each with its terms."""
    starts, n_pieces = program.steps[:, p.OUT], 1 + program.n_terms // _TERMS_AT_ONCE
    if n_pieces == 1:
        return [(Piece(0, len(starts) - 1, int(starts[0]), int(starts[-1])), program.n_terms)]
    done = np.append(0, np.cumsum(program.steps[:-1, p.TERMS]))
    cuts = np.interp(np.linspace(0, program.n_terms, n_pieces + 1), done, starts).astype(np.int64)
    firsts, ends = (
        np.searchsorted(starts, cuts[:-1], "right") - 1,
        np.searchsorted(starts, cuts[1:]),
    )
    pieces = zip(firsts.tolist(), ends.tolist(), itertools.pairwise(cuts.tolist()), strict=True)
    return [(Piece(first, end, *cells), program.n_terms / n_pieces) for first, end, cells in pieces]
