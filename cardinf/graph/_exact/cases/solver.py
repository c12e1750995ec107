"""Measuring and solving each case of a batch on its own."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import compensated, random
from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import kernel
from ...._runtime.threads import run_blocks
from ..._model.arrays import (
    FREE,
    NO_SLOTS,
    Parameters,
    entry_of,
    factors_in,
    logit_of,
    row_of,
    value_at,
)
from ..._model.beliefs import Beliefs, Decoding, Findings
from ..._model.layout import Layout
from ..._model.problem import Problem
from ..._options import Options
from ..._simplify.components import incidence
from . import buckets, ordering
from .buckets import Buckets
from .ordering import NONE, BucketTree, Graph

_LINK_WORK = 15.0
_WORK_PER_UNIT = 4  # of `run_blocks`


class Costs(NamedTuple):
    """What solving each row would cost. It is infinite if a component has too many variables."""

    work: Floats
    n_cells: Floats  # of its largest component


class _Outputs(NamedTuple):
    """What the kernel writes for each row. An array that is not wanted is empty."""

    scores: Floats
    culprits: Integers  # a variable and a factor that have no allowed state, or NONE
    of_logits: Floats
    of_values: Floats
    draws: Integers  # (rows, draws, variables)


def costs_of(layout: Layout, fixed: Integers) -> Costs:
    """The costs of the rows of a batch, from the states that each fixes."""
    graph, n_links = _graph_of(layout), layout.n_variables + layout.factors.members.size
    costs = Costs(np.full(len(fixed), _LINK_WORK * n_links), np.zeros(len(fixed)))

    def run(rows: slice) -> None:
        tree = ordering.new_tree(layout.n_variables, layout.factors.offsets.size)
        _measure(graph, fixed[rows], tree, costs.work[rows], costs.n_cells[rows])

    run_blocks(run, len(fixed), n_links)
    return costs


class Cases:
    """Solves the whole graph row by row, given the mean work and the most cells of a row."""

    def __init__(self, work: float, n_cells: int) -> None:
        self._work, self._n_cells = work, n_cells

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Write log Z and the marginals. The factors' beliefs are large, so wait until read."""
        beliefs.log_partition += self._run(problem, beliefs, of_logits=beliefs.logits)
        beliefs.fillers.append(functools.partial(self._fill, problem))

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw states, or choose the best."""
        n_rows, n_variables, n_draws = decoding.states.shape
        draws = np.zeros((n_rows, n_draws, n_variables), np.int32)
        self._run(problem, decoding, options.key(), options.rng is None, draws=draws)
        decoding.states[:] = draws.swapaxes(1, 2)

    def _fill(self, problem: Problem, values: Floats) -> None:
        logits = np.zeros((problem.n_rows, problem.parameters.logits.shape[1]))
        self._run(problem, Findings(), of_logits=logits, of_values=values)

    def _run(
        self,
        problem: Problem,
        findings: Findings,
        key: int | np.uint64 = 0,
        is_max: bool = False,
        **wanted: Floats | Integers,
    ) -> Floats:
        layout, n_rows, graph = problem.layout, problem.n_rows, _graph_of(problem.layout)
        none, culprits = np.zeros((n_rows, 0)), np.full((n_rows, 2), NONE)
        out = _Outputs(np.zeros(n_rows), culprits, none, none, np.zeros((n_rows, 0, 0), np.int32))
        out = out._replace(**wanted)  # type: ignore[arg-type]
        parameters = problem.parameters._replace(states=problem.fixed_by_row())

        def run(rows: slice) -> None:
            tree = ordering.new_tree(layout.n_variables, layout.factors.offsets.size)
            tables = tree, buckets.new_buckets(self._n_cells)
            _solve(graph, parameters, rows.start, rows.stop, *tables, np.uint64(key), is_max, out)

        run_blocks(run, n_rows, int(self._work) // _WORK_PER_UNIT + out.draws[0].size)
        for row in np.flatnonzero(culprits.max(axis=1) != NONE).tolist():
            v, a = culprits[row]
            findings.infeasible[row] = layout.no_state_for(a, variable=v if a == NONE else None)
        return out.scores


def _graph_of(layout: Layout) -> Graph:
    everything = np.ones(layout.n_variables, np.bool_), np.arange(layout.factors.offsets.size)
    return Graph(layout.factors, layout.states, incidence(layout.factors, *everything))


@kernel
def _measure(
    graph: Graph, fixed: Integers, tree: BucketTree, work: Floats, n_cells: Floats
) -> None:
    for row in range(len(fixed)):
        tree.places[:], tree.is_reached[:] = NONE, False
        for v in range(tree.places.size):
            if fixed[row, v] == FREE and tree.places[v] == NONE:
                n, m = ordering.find(graph, fixed[row], v, tree)
                if n == NONE:
                    work[row] = n_cells[row] = math.inf
                    break
                own_work, own_cells = ordering.arrange(graph.states, tree, n, m)
                work[row], n_cells[row] = work[row] + own_work, max(n_cells[row], own_cells)


@kernel
def _solve(
    whole: Graph,
    parameters: Parameters,
    first: int,
    end: int,
    tree: BucketTree,
    tables: Buckets,
    key: np.uint64,
    is_max: bool,
    out: _Outputs,
) -> None:
    states = whole.states
    for row in range(first, end):
        graph = Graph(factors_in(whole.factors, parameters, row), states, whole.links)
        logits, fixed = row_of(parameters.logits, row), row_of(parameters.states, row)
        of_logits, of_values, draws = out.of_logits[row], out.of_values[row], out.draws[row]
        tree.places[:], tree.is_reached[:], total = NONE, False, (0.0, 0.0)
        for v in range(fixed.size):
            term = 0.0
            if fixed[v] != FREE:
                term = logit_of(states, logits, v, fixed[v])
                for draw in range(len(draws)):
                    draws[draw, v] = fixed[v]
                if of_logits.size and (states.slots[v] != NO_SLOTS or fixed[v]):
                    at = v if states.slots[v] == NO_SLOTS else states.slots[v] + fixed[v]
                    of_logits[at] = 1.0
            elif tree.places[v] == NONE:
                n, m = ordering.find(graph, fixed, v, tree)
                ordering.arrange(states, tree, n, m)
                term = buckets.collect(graph, logits, fixed, tree, n, m, tables, is_max)
                if of_logits.size:
                    buckets.distribute(graph, fixed, tree, n, m, tables, of_logits, of_values)
                for draw in range(len(draws)):
                    stream = random.stream_of(key, row, draw)
                    buckets.draw(graph, tree, n, tables, stream, draws[draw])
            total = compensated.plus(total, term)
            out.culprits[row, 0] = v if term == -math.inf else out.culprits[row, 0]
        for a in range(tree.is_reached.size):
            if not tree.is_reached[a]:
                entry = entry_of(graph.factors, states, a, fixed)
                term = value_at(graph.factors, a, entry)
                total = compensated.plus(total, term)
                out.culprits[row, 1] = a if term == -math.inf else out.culprits[row, 1]
                if of_values.size:
                    of_values[graph.factors.offsets[a] + entry] += 1.0
        out.scores[row] = compensated.value_of(total)
