"""The connected components of a graph, and its nests and loops.

Fixed variables couple nothing, so their links do not count. A *nest* is a family of plain count
factors in which any two are disjoint or one lies inside the other. It counts as one factor.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import allocating, inline, kernel
from ..._runtime.lazy import lazy
from .._model.arrays import Factors, Incidence, scope_of
from .._model.layout import Layout

NO_COMPONENT = -1  # of a fixed variable, and of a factor with no other


class Subgraph(NamedTuple):
    """The free variables and the factors of some components, each in ascending order."""

    variables: Integers
    factors: Integers


class Components:
    """A graph once some of its variables are fixed.

    Attributes
    ----------
    layout, is_free : the graph, and which variables are not fixed
    of_variable, of_factor : the number of the component that each lies in
    has_loop : for each component
    sizes : how many free variables each factor has
    roots : for each factor, the outermost one of its nest, or else itself
    counts : the plain count factors with several free variables, the largest first
    """

    def __init__(self, layout: Layout, is_free: Flags) -> None:
        self.layout, self.is_free, factors = layout, is_free, layout.factors
        self.sizes, first = np.diff(factors.starts), factors.first_count
        if not is_free.all():
            _count_free(factors, is_free, self.sizes)
        counts = first + np.flatnonzero((self.sizes[first:] > 1) & layout.is_plain[first:])
        self.counts = counts[np.argsort(-self.sizes[counts], kind="stable")]
        self.roots = _find_roots(factors, is_free, self.counts)
        found = _find_components(factors, is_free, self.roots)
        self.of_variable, self.of_factor, self.has_loop = found

    def __len__(self) -> int:
        return self.has_loop.size

    @lazy
    def n_links(self) -> Floats:
        """For each component, its variables and their links."""
        of_variables = np.bincount(self.of_variable + 1, minlength=len(self) + 1)
        of_factors = np.bincount(self.of_factor + 1, self.sizes, len(self) + 1)
        return (of_variables + of_factors)[1:].astype(np.float64)

    def holding(self, factors: Integers | Flags) -> Flags:
        """Which components hold any of these factors."""
        is_held = np.zeros(len(self) + 1, np.bool_)
        is_held[self.of_factor[factors]] = True
        return is_held[:NO_COMPONENT]

    def subgraphs(self, is_chosen: Flags) -> Iterator[tuple[int, Subgraph]]:
        """The number and the subgraph of each chosen component."""
        numbers, parts = np.flatnonzero(is_chosen), []
        for own, owners in zip(
            self.subgraph(is_chosen), (self.of_variable, self.of_factor), strict=True
        ):
            own = own[np.argsort(owners[own], kind="stable")] if numbers.size > 1 else own
            parts.append(np.split(own, np.searchsorted(owners[own], numbers[1:])))
        return zip(numbers.tolist(), map(Subgraph, *parts), strict=False)

    def subgraph(self, is_chosen: Flags) -> Subgraph:
        """The chosen components as one subgraph."""
        is_chosen = np.append(is_chosen, False)  # for NO_COMPONENT
        variables = np.flatnonzero(is_chosen.take(self.of_variable))
        return Subgraph(variables, np.flatnonzero(is_chosen.take(self.of_factor)))


@kernel
def _count_free(factors: Factors, is_free: Flags, out: Integers) -> None:
    for a in range(out.size):
        size = 0
        for v in scope_of(factors, a):
            size += is_free[v]
        out[a] = size


@allocating
def _find_roots(factors: Factors, is_free: Flags, largest_first: Integers) -> Integers:
    """A count factor joins a nest if one factor was the last to cover each of its variables."""
    roots, owners = np.arange(factors.offsets.size), np.full(is_free.size, -1, np.int32)
    for a in largest_first:
        least, most = roots.size, -1
        for v in scope_of(factors, a):
            if is_free[v]:
                least, most, owners[v] = min(least, owners[v]), max(most, owners[v]), a
        if least == most >= 0:
            roots[a] = roots[most]
    return roots


@inline
def _leader(leaders: Integers, v: int) -> int:
    while leaders[v] != v:
        leaders[v] = leaders[leaders[v]]
        v = leaders[v]
    return v


@allocating
def _find_components(
    factors: Factors, is_free: Flags, roots: Integers
) -> tuple[Integers, Integers, Flags]:
    """Label the components by union-find, in the order of their first variables; find loops."""
    n = is_free.size
    leaders, has_loop = np.arange(n, dtype=np.int32), np.zeros(n, np.bool_)
    of_variable = np.full(n, NO_COMPONENT, np.int32)
    of_factor = np.full(roots.size, NO_COMPONENT, np.int32)
    for a in range(roots.size):
        first = -1
        for v in scope_of(factors, a):
            if not is_free[v]:
                continue
            leader = _leader(leaders, v)
            if first < 0:
                first = of_factor[a] = leader
            elif roots[a] == a:
                is_loop = leader == first or has_loop[leader] or has_loop[first]
                first, other = min(first, leader), max(first, leader)
                leaders[other], has_loop[first] = first, is_loop
    n_components = 0
    for v in range(n):
        if leaders[v] != v:
            of_variable[v] = of_variable[leaders[v]]
        elif is_free[v]:
            of_variable[v] = n_components
            has_loop[n_components] = has_loop[v]
            n_components = n_components + 1
    for a in range(roots.size):
        if of_factor[a] != NO_COMPONENT:
            of_factor[a] = of_variable[of_factor[a]]
    return of_variable, of_factor, has_loop[:n_components]


@allocating
def incidence(factors: Factors, is_free: Flags, chosen: Integers) -> Incidence:
    """Each variable's links to the chosen factors, which are known by their place in `chosen`."""
    ends = np.zeros(is_free.size + 2, np.int64)
    for a in chosen:
        for v in scope_of(factors, a):
            ends[v + 2] += is_free[v]
    for v in range(1, ends.size):
        ends[v] += ends[v - 1]
    owners, positions = np.empty(ends[-1], np.int32), np.empty(ends[-1], np.int32)
    for i, a in enumerate(chosen):
        for position, v in enumerate(scope_of(factors, a)):
            if is_free[v]:
                owners[ends[v + 1]], positions[ends[v + 1]] = i, position
                ends[v + 1] += 1
    return Incidence(ends[:-1], owners, positions)
