"""The table of routes.

A row goes to the cheapest that applies, and on to the next until one can vouch for its answer. What
they all leave goes to the fallback: the chain, or for max-product a sort.
"""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .._kernels.common.route import Route, Solver, Traits
from .._kernels.common.rows import GENERAL
from .._kernels.flips import queries as flips
from .._kernels.fourier import gradients, sampling
from .._kernels.fourier import queries as fourier
from .._kernels.lockstep import counts as lockstep_counts
from .._kernels.lockstep import queries as lockstep
from .._kernels.lockstep import sampling as lockstep_sampling
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._kernels.rejection import queries as rejection
from .._kernels.selection import queries as selection
from .._kernels.series import queries as series
from .._runtime.simd import LINE

ALIGNMENT = LINE // 4  # floats on top of a solver's scratch size, so that it can use `aligned`
_FLOAT32_COST = 0.55  # of that in float64, since a vector takes half as many registers


def _route(name: str, main: ModuleType, *more: ModuleType, takes_one_row: bool = True) -> Route:
    solvers = {key: x for m in (main, *more) for key, x in vars(m).items() if isinstance(x, Solver)}
    return Route(name, main.applies, main.cost, solvers, takes_one_row)


ROUTES = (
    _route("lockstep", lockstep, lockstep_sampling),
    _route("lockstep counts", lockstep_counts),
    _route("flips", flips, takes_one_row=False),
    _route("series", series),
    _route("rejection", rejection),
    _route("fourier", fourier, gradients, sampling),
    _route("selection", selection),
)


class Candidate(NamedTuple):
    """A route to try on some rows."""

    solver: Solver
    cost: float  # of the slowest of those rows
    scratch_size: int
    scratch_type: type


def routes_for(query: str) -> list[Route]:
    """The routes that answer a query."""
    return [route for route in ROUTES if query in route.solvers]


def _solver_costs(query: str, traits: Traits) -> Iterator[tuple[Solver, type, Floats]]:
    """Each solver in each of its precisions, and its costs, which are inf for rows it refuses."""
    for route in routes_for(query):
        solver, costs = route.solvers[query], np.full(traits.high.size, np.inf)
        with np.errstate(invalid="ignore"):  # where it does not apply
            np.copyto(costs, route.cost(traits), where=route.applies(traits))
        if solver.in_float32:
            fits = solver.in_float32(traits)
            yield solver, np.float32, np.where(fits, _FLOAT32_COST * costs, np.inf)
        yield solver, np.float64, costs


def _rank_routes(query: str, traits: Traits) -> tuple[Integers, list[list[Candidate]]]:
    """Group some potentials by their order of routes. Return each one's group, and the orders."""
    choices = list(_solver_costs(query, traits))
    costs = np.reshape([own for *_, own in choices], (len(choices), traits.high.size))
    ranks = np.where(np.sort(costs, axis=0) < np.inf, costs.argsort(axis=0, kind="stable") + 1, 0)
    codes = (len(choices) + 1) ** np.arange(len(choices)) @ ranks
    _, examples, taken = np.unique(codes, return_index=True, return_inverse=True)
    widest = traits._replace(low=traits.low.min(), high=traits.high.max(), form=traits.form.max())

    def candidate(which: int, group: int) -> Candidate:
        solver, scratch_type, own = choices[which]
        size = solver.scratch_size(widest, solver.buffers) + ALIGNMENT
        return Candidate(solver, float(own[taken == group].max()), int(size), scratch_type)

    orders = [[candidate(r - 1, i) for r in ranks[:, at] if r] for i, at in enumerate(examples)]
    return taken, orders


@functools.lru_cache(16)
def _rank_routes_cached(
    query: str, n: int, itemsize: int, width: int, keys: bytes
) -> tuple[Integers, list[list[Candidate]]]:
    """Ranking takes longer than a batch of short rows, whose potentials mostly come again."""
    low, past_high, form = np.unravel_index(np.frombuffer(keys, np.intp), _ranges(n))
    return _rank_routes(query, Traits(n, low, past_high - 1, form, itemsize, width, False))


def _ranges(n: int) -> tuple[int, int, int]:
    return n + 2, n + 2, GENERAL + 1


def route_orders(query: str, traits: Traits) -> list[tuple[Flags, list[Candidate]]]:
    """Group the rows by their order of routes: flags for each group's rows, and its order."""
    keys = np.ravel_multi_index((traits.low, traits.high + 1, traits.form), _ranges(traits.n))
    ranked = np.sort(keys)  # `np.unique` takes several times as long
    distinct = ranked[np.append(True, ranked[1:] != ranked[:-1])]
    shared = query, traits.n, traits.itemsize, traits.width
    taken, orders = _rank_routes_cached(*shared, distinct.tobytes())
    of_row = taken[distinct.searchsorted(keys)] if len(orders) > 1 else np.zeros(keys.size)
    return [(of_row == group, order) for group, order in enumerate(orders)]


@functools.lru_cache(256)
def route_order(
    query: str, n: int, low: int, high: int, form: int, itemsize: int, width: int
) -> list[Candidate]:
    """The routes for rows that share a potential, in order."""
    traits = Traits(n, np.array([low]), np.array([high]), np.array([form]), itemsize, width, False)
    return _rank_routes(query, traits)[1][0]
