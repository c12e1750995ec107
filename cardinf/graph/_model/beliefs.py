"""What solvers write their results into. Each fills in the part for its own components."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._checks import InfeasibleError
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.lazy import lazy
from ..._runtime.memory import require_memory
from .arrays import Parameters, aranges

# Computes beliefs on demand, from factors and their tables' size, as (rows, factors, entries). It
# gives zeros for the factors that are not its solver's, or whose beliefs are written already.
Deferred: TypeAlias = Callable[[Integers, int], Floats]

_ENTRIES_AT_ONCE = 1 << 20


class Progress(NamedTuple):
    """How loopy propagation ended."""

    converged: bool = True
    n_iter: int = 1
    residual: float = 0.0


class Ranking(NamedTuple):
    """The best states of some variables, the best first. There are none if none is allowed."""

    variables: Integers
    scores: Floats
    states: Integers  # (states, variables)
    gap: float = 0.0  # by how much the true best may beat the first score
    doubts: tuple[str, ...] = ()  # as in `Findings`

    def times(self, other: "Ranking", k: int) -> "Ranking":
        """Combine with the ranking of independent variables, and keep the k best pairs."""
        n_partners = np.minimum(other.scores.size, k // np.arange(1, self.scores.size + 1))
        own = np.repeat(np.arange(n_partners.size), n_partners)
        theirs = aranges(0 * n_partners, n_partners)
        best = np.argsort(-(scores := self.scores[own] + other.scores[theirs]), kind="stable")[:k]
        states = np.concatenate([self.states[own[best]], other.states[theirs[best]]], axis=1)
        doubts = self.gap + other.gap, self.doubts + other.doubts
        return Ranking(np.append(self.variables, other.variables), scores[best], states, *doubts)


class Correction(NamedTuple):
    """An estimate of one row's log Z, as its gain over the lower bound that stood in for it."""

    row: int
    gain: float
    variance: float
    doubts: list[str]


class Findings:
    """What any query finds besides its result: infeasible rows, convergence, failed checks.

    Attributes
    ----------
    infeasible : for each row that is proved to allow no state, the reason
    progress : of the slowest row
    doubts : for each estimate that failed its check, or mode that was not proved, a message
    """

    def __init__(self) -> None:
        self.infeasible: dict[int, str] = {}
        self.progress, self.doubts = Progress(), list[str]()

    @contextlib.contextmanager
    def solving(self, row: int) -> Iterator[None]:
        """Note the row as infeasible if the work on it raises that."""
        try:
            yield
        except InfeasibleError as error:
            self.infeasible[row] = str(error)

    def take_in(self, rows: Sequence[int] | Integers, part: "Findings") -> None:
        """Merge in the findings about some rows, which were solved apart."""
        self.note(part.progress)
        self.doubts += [doubt for doubt in part.doubts if doubt not in self.doubts]
        self.infeasible |= {int(rows[row]): reason for row, reason in part.infeasible.items()}

    def note(self, progress: Progress) -> None:
        """Take in the progress of one more row."""
        self.progress = Progress(
            self.progress.converged and progress.converged,
            max(self.progress.n_iter, progress.n_iter),
            max(self.progress.residual, progress.residual),
        )


class Beliefs(Findings):
    """log Z and its gradient, with a row for each row of the batch.

    Attributes
    ----------
    log_partition : the sum over the components
    logits, values : the gradient in the arrays of `Parameters` that have these names
    fillers : each writes some of `values`, when those are first read
    deferred : for the beliefs of factors that are worked out only if asked for
    parts : the same for those that serve only some rows, with the rows
    is_exact, is_checked : False if any component was estimated; False if by belief propagation
    score_variances : of the estimates of the expected score
    corrections, pending : those to log Z that are known, and those that wait until it is read
    """

    def __init__(self, n_rows: int, parameters: Parameters, *, may_wait: bool = False) -> None:
        """With `may_wait`, `values` is allocated when first read: unsafe for threads or copies."""
        super().__init__()
        n_logits, self._n_values = parameters.logits.shape[1], parameters.values.shape[1]
        require_memory(8 * n_rows * n_logits, "the beliefs")
        self.log_partition = np.zeros(n_rows)
        self.logits: Floats = np.zeros((n_rows, n_logits))
        self.fillers: list[Callable[[Floats], None]] = []
        if not may_wait:
            self.values = self.values
        self.deferred: list[Deferred] = []
        self.parts: list[tuple[Integers, Deferred]] = []
        self.is_exact, self.is_checked, self.score_variances = True, True, np.zeros(n_rows)
        self.corrections: list[Correction] = []
        self.pending: list[Callable[[], Correction]] = []

    @lazy
    def values(self) -> Floats:
        """The factors' beliefs, allocated and filled on first use."""
        require_memory(8 * len(self.logits) * self._n_values + self.logits.nbytes, "the beliefs")
        values = np.zeros((len(self.logits), self._n_values))
        for fill in self.fillers:
            fill(values)
        return values

    @lazy
    def stderr(self) -> Floats:
        """The standard errors of `logits`."""
        return np.zeros_like(self.logits)

    def only(self, row: int) -> "Beliefs":
        """A view of one row's arrays, with findings of its own."""
        one, rows = copy.copy(self), slice(row, row + 1)
        Findings.__init__(one)
        one.deferred = []
        one.log_partition = self.log_partition[rows]
        one.logits = self.logits[rows]
        one.values = self.values[rows]
        return one

    def put(self, rows: Integers, part: "Beliefs") -> None:
        """Copy in the beliefs of some rows, which were solved apart."""
        self.take_in(rows, part)
        for name in "log_partition", "logits", "score_variances":
            getattr(self, name)[rows] = getattr(part, name)
        if not part.is_exact:
            self.stderr[rows], self.is_exact = part.stderr, False
        self.is_checked &= part.is_checked
        self.fillers.append(functools.partial(_copy_values, rows, part))
        self.parts += [(rows, each) for each in part.deferred]
        self.corrections += [each._replace(row=rows[each.row]) for each in part.corrections]
        self.pending += [functools.partial(_moved, rows, each) for each in part.pending]

    def add_deferred(self, factors: Integers, out: Floats) -> Floats:
        """Add deferred beliefs to `out`: (rows, factors, entries), or with 1 for their sum."""
        n_rows, n_tables, size = out.shape
        step = max(1, _ENTRIES_AT_ONCE // max(1, math.prod((n_rows, size))))
        whole: list[tuple[Any, Deferred]] = [(slice(None), each) for each in self.deferred]
        for rows, beliefs_of in whole + self.parts:
            for start in range(0, factors.size, step):
                found = beliefs_of(factors[start : start + step], size)
                if n_tables == 1:
                    out[rows] += found.sum(axis=1, keepdims=True)
                else:
                    out[rows, start : start + step] += found
        return out


def _copy_values(rows: Integers, part: Beliefs, values: Floats) -> None:
    values[rows] = part.values


def _moved(rows: Integers, correct: Callable[[], Correction]) -> Correction:
    return (found := correct())._replace(row=rows[found.row])


class Decoding(Findings):
    """Draws, or the best state as the one draw.

    Attributes
    ----------
    states : (rows, variables, draws), as bytes unless a variable has over 256 states
    gaps : for each row, by how much the best state may fall short
    """

    def __init__(self, states: Integers) -> None:
        super().__init__()
        self.states, self.gaps = states, np.zeros(len(states))

    def put(self, rows: Integers, part: "Decoding") -> None:
        """Copy in the states of some rows, which were solved apart."""
        self.take_in(rows, part)
        self.states[rows], self.gaps[rows] = part.states, part.gaps
