"""Exact belief propagation on a forest: scheduling its messages, and answering queries."""

import functools

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.compensated import SHRINK
from ...._runtime.compiler import allocating
from ...._runtime.lazy import lazy
from ...._runtime.memory import allocate
from ..._errors import IntractableError
from ..._messages import counts, tables
from ..._messages.draws import NO_PARENT, Descent
from ..._messages.links import CANCELLED, Sweep
from ..._messages.passing import FactorGroup, Propagation, refuse_cancellation, split
from ..._messages.workspace import COUNTS, TABLES, WEIGHTED
from ..._model.arrays import Factors, Incidence, running_starts, scope_of
from ..._model.beliefs import Beliefs, Decoding
from ..._model.layout import Layout
from ..._model.problem import Problem, Row
from ..._options import Options
from ..._simplify.components import Components, Subgraph, incidence
from . import nest_tree, nests
from .convolution import SCRATCH_MARGIN, SCRATCH_ROWS
from .nest_tree import AT, FIXED_ON, HIGH, LEFT, LOW, NONE, RIGHT, SUBJECT
from .nests import Nests

NESTS = WEIGHTED + 1

_MOST_NEST_TERMS = 10**12


class Forest:
    """Solves components without loops, whose variables are binary and counts unweighted."""

    def __init__(self, components: Components, subgraph: Subgraph) -> None:
        self._components = components
        self._subgraph = subgraph
        factors = components.layout.factors
        roots = components.roots
        kinds = np.full(roots.size, TABLES, np.uint8)
        kinds[factors.first_count :] = COUNTS
        own = components.counts[np.isin(components.counts, subgraph.factors, kind="table")]
        kinds[roots[own[roots[own] != own]]] = NESTS
        nested = own[kinds[roots[own]] == NESTS][::-1]
        self._nested = nested[np.argsort(roots[nested], kind="stable")]
        forest = subgraph.factors[roots[subgraph.factors] == subgraph.factors]
        # Each tree is rooted at its largest factor, which then needs only one update.
        largest_first = np.argsort(-components.sizes[forest], kind="stable")
        firsts = np.unique(components.of_factor[forest[largest_first]], return_index=True)[1]
        links = incidence(factors, components.is_free, forest)
        depths, self._parents = _grow_trees(factors, forest, links, largest_first[firsts])
        order = forest[np.lexsort((kinds[forest], depths))]
        self._downwards = [
            FactorGroup(int(kinds[group[0]]), group, is_disjoint=False)
            for group in split(order, kinds[order])
        ]

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Write the marginals and log Z, and defer the factors' beliefs."""
        rows: dict[int, _Passes] = {}
        for row in range(problem.n_rows):
            with beliefs.solving(row):
                rows[row] = self._up_and_down(problem.layout, problem.row(row), maximise=False)
                rows[row].write(beliefs, row, rows[row].log_partition())
        beliefs.deferred.append(functools.partial(_Passes.beliefs_by_row, rows, problem.n_rows))

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw states, or choose the best, from the roots down."""
        for row in range(problem.n_rows):
            with decoding.solving(row):
                maximise = options.rng is None
                passes = self._up_and_down(problem.layout, problem.row(row), maximise=maximise)
                draws = Descent(decoding.states[row], self._parents, options.key(), passes.maximise)
                for group in self._downwards:
                    passes.decode(group, draws)

    def require_tractable(self, problem: Problem) -> None:
        """Refuse nests whose bounds leave too many totals."""
        for row in range(problem.n_rows if self._nested.size else 0):
            self._grow_nests(problem.row(row))

    def _up_and_down(self, layout: Layout, row: Row, *, maximise: bool) -> "_Passes":
        passes = _Passes(layout, row, self._subgraph, maximise=maximise)
        if self._nested.size:
            passes.nests = self._grow_nests(passes.row)
        for group in reversed(self._downwards):
            upwards = group.order[self._parents[group.order] != NO_PARENT][::-1].copy()
            passes.send(group._replace(order=upwards), Sweep(maximise, 0.0, record=False))
        for group in self._downwards:
            report = passes.send(group, Sweep(maximise, 0.0, record=not maximise))
            refuse_cancellation(report[CANCELLED])
        return passes

    def _grow_nests(self, row: Row) -> Nests:
        roots = self._components.roots[self._nested]
        n_nodes = 2 * int(self._components.sizes[np.unique(roots)].sum()) + roots.size
        fixed = np.where(self._components.is_free, 0.0, np.where(row.states, np.inf, -np.inf))
        nodes, ranges = nest_tree.build(row.factors, fixed, self._nested, roots, n_nodes)
        widths = np.maximum(0, nodes[:, HIGH] - nodes[:, LOW] + 1)
        sums = nodes[nodes[:, RIGHT] != NONE]
        terms = widths[sums[:, LEFT]].astype(np.float64) @ widths[sums[:, RIGHT]]
        cure = "bound the counts more tightly, or nest fewer variables"
        if terms > _MOST_NEST_TERMS:
            raise IntractableError(
                f"the nested count factors could take {terms:.1e} terms, past the limit of "
                f"{_MOST_NEST_TERMS:.0e}; {cure}"
            )
        starts = running_starts(widths)
        nodes[:, AT] = starts[:-1]
        cells = allocate((2, 2 * int(starts[-1])), np.float64, "the nested count factors", cure)
        scratch = np.empty((SCRATCH_ROWS, widths.max() + SCRATCH_MARGIN))
        return Nests(nodes, ranges, cells, scratch, np.empty(len(nodes), np.int64))


class _Passes(Propagation):
    """Belief propagation in which a nest is one more kind of factor."""

    nests: Nests | None = None

    def decode(self, group: FactorGroup, draws: Descent) -> None:
        """Draw or choose the variables of some factors, each given its parent."""
        buffers, pyramid, _ = self.workspace.scratch()
        for order in self.chunks(group.order, draws.states.shape[1]):
            shared = self.row.factors, order, self.messages, draws, buffers
            if group.kind == NESTS and self.nests is not None:
                nests.decode(*shared, self.nests)
            elif group.kind == COUNTS:
                (counts.choose if self.maximise else counts.draw)(*shared)
            else:
                tables.decode(*shared, self.vectors, pyramid)

    def update(self, kind: int, order: Integers, sweep: Sweep, report: Floats) -> None:
        """Update factors of one kind."""
        if kind != NESTS or self.nests is None:
            super().update(kind, order, sweep, report)
            return
        buffers = self.workspace.scratch()[0]
        nests.send(self.row.factors, order, self.messages, sweep, report, buffers, self.nests)

    def count_belief(self, factor: int) -> Floats:
        """The product of what the two passes left at the factor's node, if it has one."""
        if self.nests is None or factor not in self._nodes:
            return super().count_belief(factor)
        node = self.nests.nodes[self._nodes[factor]]
        own, belief = np.arange(node[LOW], node[HIGH] + 1), np.zeros(self.lengths[factor] + 1)
        cells = self.nests.cells.reshape(2, 2, -1)
        up, down = cells[:, :, node[AT] + own - node[LOW]].swapaxes(0, 1)
        exponents = up[1] + down[1]
        scales = np.exp2((exponents - exponents.max()) / SHRINK)
        belief[own + node[FIXED_ON]] = up[0] * down[0] * scales
        belief /= belief.sum()
        return belief

    @lazy
    def _nodes(self) -> dict[int, int]:
        nodes = np.empty((0, SUBJECT + 1), np.int64) if self.nests is None else self.nests.nodes
        potentials = np.flatnonzero((nodes[:, LEFT] != NONE) & (nodes[:, RIGHT] == NONE))
        return dict(zip(nodes[potentials, SUBJECT].tolist(), potentials.tolist(), strict=True))


@allocating
def _grow_trees(
    factors: Factors, chosen: Integers, links: Incidence, seeds: Integers
) -> tuple[Integers, Integers]:
    """Search a forest of chosen factors from one seed in each tree, given by place in `chosen`.

    Return the depth of each chosen factor, and the parent of every factor.
    """
    depths, queue = np.zeros(chosen.size, np.int64), np.empty(chosen.size, np.int64)
    parents, tail = np.full(factors.offsets.size, NO_PARENT, np.int32), seeds.size
    for head in range(chosen.size):
        i = seeds[head] if head < seeds.size else queue[head]
        for position, v in enumerate(scope_of(factors, chosen[i])):
            if position == parents[chosen[i]]:
                continue
            for link in range(links.starts[v], links.starts[v + 1]):
                child = links.factors[link]
                if child != i:
                    parents[chosen[child]], depths[child] = links.positions[link], depths[i] + 1
                    queue[tail] = child
                    tail += 1
    return depths, parents
