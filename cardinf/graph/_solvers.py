"""What a solver is, and the ways in which solvers are put together."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from .._kernels.numerics.arrays import Flags, Floats, Integers
from ._exact.cut import Cut
from ._exact.forest.solver import Forest
from ._exact.tilted.cover import UnsureError
from ._model.beliefs import Beliefs, Decoding, Findings
from ._model.problem import Problem
from ._options import Options
from ._parts import Parts

_Found = TypeVar("_Found", bound=Findings)


class Solver(Protocol):
    """Answers queries about some parts of a graph, for any values of its parameters.

    A row with no allowed state goes into `infeasible`, after which `decode` may stop.
    """

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options, /) -> None:
        """Add the parts' log Z, and write their beliefs."""

    def decode(self, problem: Problem, decoding: Decoding, options: Options, /) -> None:
        """Write the states of the parts' variables."""


class Plan(NamedTuple):
    """Solvers for different parts, as one solver."""

    solvers: list[Solver]
    is_exact: bool = True
    # Given a problem, a `Deferred` for the beliefs that the solvers leave out.
    left_out: Callable[[Problem, Integers, int], Floats] | None = None

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Ask each in turn, while any row may have a state."""
        for solver in self.solvers:
            if len(beliefs.infeasible) < problem.n_rows:
                solver.infer(problem, beliefs, options)
        beliefs.is_exact &= self.is_exact
        if self.left_out is not None:
            beliefs.deferred.append(functools.partial(self.left_out, problem))

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Ask each in turn, until one finds a row with no state."""
        for solver in self.solvers:
            if not decoding.infeasible:
                solver.decode(problem, decoding, options)

    def require_tractable(self, problem: Problem) -> None:
        """Raise the `IntractableError` of any solver whose cost depends on the parameters."""
        for solver in self.solvers:
            if isinstance(solver, WithFallback | Forest):
                solver.require_tractable(problem)


class CutFirst:
    """Takes the mode of some parts from a cut where the values allow, and solves all else."""

    def __init__(self, parts: Parts, is_own: Flags, solver_of: Callable[[Flags], Solver]) -> None:
        self._parts, self._is_own, self._solver_of = parts, is_own, solver_of

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """A cut gives no beliefs."""
        self._solver_of(self._is_own).infer(problem, beliefs, options)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Plan the rest first, since that may be refused."""
        parts = self._parts
        is_cut = Cut(parts, parts.share(self._is_own)).attractive_parts(problem)
        rest = self._solver_of(self._is_own & ~is_cut)
        Cut(parts, parts.share(is_cut)).decode(problem, decoding, options)
        if not decoding.infeasible:
            rest.decode(problem, decoding, options)


class WithFallback:
    """Gives one row at a time to a solver, and those that it is unsure of to another."""

    def __init__(self, first: Solver, make_second: Callable[[], Solver]) -> None:
        self._first, self._second = first, functools.cache(make_second)

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Write into views of each row."""
        rows = [beliefs.only(row) for row in range(problem.n_rows)]
        for row, one in enumerate(rows):
            self._ask(lambda solver: solver.infer, problem.only(row), one, options)
            beliefs.take_in(row, one)

        def deferred(factors: Integers, size: int) -> Floats:
            out = np.zeros((len(rows), 1, factors.size, size))
            for one, own in zip(rows, out, strict=True):
                one.add_deferred(factors, own)
            return out[:, 0]

        if any(one.deferred for one in rows):
            beliefs.deferred.append(deferred)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Write into views of each row."""
        for row in range(problem.n_rows):
            one = Decoding(decoding.states[row : row + 1])
            self._ask(lambda solver: solver.decode, problem.only(row), one, options)
            decoding.take_in(row, one)
            decoding.has_mixed &= one.has_mixed

    def require_tractable(self, problem: Problem) -> None:
        """Run the first solver, and plan the second if any row needs it."""
        try:
            for one in map(problem.only, range(problem.n_rows)):
                self._first.infer(one, Beliefs(1, one.parameters), Options())
        except UnsureError:
            self._second()

    def _ask(
        self,
        query: Callable[[Solver], Callable[[Problem, _Found, Options], None]],
        problem: Problem,
        found: _Found,
        options: Options,
    ) -> None:
        with contextlib.suppress(UnsureError):
            query(self._first)(problem, found, options)
            return
        query(self._second())(problem, found, options)
