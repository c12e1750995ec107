"""The parts of a plan: the request that it serves, the facts that it assumes, and its stages."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..._kernels.numerics.arrays import Flags, Integers
from .._exact.conditioning import Conditioning
from .._exact.engine.contraction import Contraction
from .._exact.engine.schedule import Schedule
from .._exact.solver import Solver
from .._model.problem import Problem
from .._options import Method
from .._plan.network import Network, are_lumped
from .._plan.search import KEPT_CELLS, Candidate
from .._plan.tree import UNARY

Query: TypeAlias = Literal["sums", "mode", "ranking"]
_Fact = TypeVar("_Fact")
_NO_COUNTS: Integers = np.zeros(0, np.int64)


class Request(NamedTuple):
    """All that a plan depends on, besides the graph, which variables are free, and `Facts`."""

    method: Method
    query: Query
    effort: float
    is_batch: bool
    intervals: Integers
    is_maximised: Flags | None = None  # for marginal MAP; the other variables are summed out
    may_tilt: bool = True
    counts: Integers | None = None  # if given, only the components that hold them are wanted
    stage: "Stage | None" = None  # if given, it is the whole plan


class Facts:
    """What a plan assumes about a problem's numbers. It is reused wherever those still hold."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._found = problem, list[tuple[Callable[[Problem], Any], Any]]()

    def read(self, fact: Callable[[Problem], _Fact]) -> _Fact:
        """Compute a fact, such as where the zeros are, and record that the plan relies on it."""
        self._found.append((fact, value := fact(self._problem)))
        return value

    def peek(self, fact: Callable[[Problem], _Fact]) -> _Fact:
        """Compute a fact that only guides a choice, so that the plan is valid without it."""
        return fact(self._problem)

    def as_test(self) -> Callable[[Problem], bool]:
        """A test of whether the facts hold for another problem. It keeps no reference to this."""
        found = self._found
        return lambda problem: all(_equal(fact(problem), value) for fact, value in found)


def _equal(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) if np.ndarray in (type(a), type(b)) else bool(a == b)


class Stage(NamedTuple):
    """A solver for some variables, and what it should cost for one row.

    Without a solver, the variables are out of reach. The width is log2 of the largest table.
    """

    solver: Solver | None
    method: str
    variables: Integers
    width: float = 0.0
    work: float = 0.0
    n_bytes: float = 0.0
    n_components: int = 1
    lumped: Integers = _NO_COUNTS  # the counts whose beliefs it leaves out
    may_fall_back: bool = False  # if it fails its own check, to a method of unknown cost
    is_exact: bool = True


def lumped_in(network: Network) -> Integers:
    """The counts whose highest totals share a cell, so that their beliefs take another pass."""
    return network.counts[are_lumped(network.structure.counts)]


def contracting(candidate: Candidate, is_map: Flags | None = None) -> Stage:
    """The stage that runs a tree. For marginal MAP, `is_map` marks the maximised variables."""
    network, shapes, work, n_bytes = candidate
    schedule = Schedule.of(network, shapes, KEPT_CELLS if is_map is None else math.inf)
    n_summed, method = 0, "contraction"
    if is_map is not None:
        leaves = 1 + np.setdiff1d(np.flatnonzero(is_map), network.conditioned)
        n_summed = int(np.argmax(np.append(np.isin(shapes.tree[:, UNARY], leaves), True)))
    contraction = Contraction(schedule, n_summed)
    solver: Solver = contraction
    if n := network.conditioned.size:
        solver, method = Conditioning(network, contraction), f"contraction, conditioned on {n}"
    width = math.log2(shapes.sizes.max())
    return Stage(solver, method, network.variables, width, work, n_bytes, 1, lumped_in(network))
