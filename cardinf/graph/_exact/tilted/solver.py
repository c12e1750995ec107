"""Answering queries about a component with a tilted count, one row at a time."""

import math
from fractions import Fraction

import numpy as np

from ...._kernels.common.rows import FLAT
from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.lazy import lazy
from ..._model.arrays import FREE, steps_of
from ..._model.beliefs import Beliefs, Decoding, Findings, Ranking
from ..._model.problem import Problem
from ..._options import Options
from ..._plan.network import NONE, Network
from ..._plan.search import Orders
from ..._plan.shapes import Shapes
from ..engine import leaves
from . import banded, bounds
from .circuit import VARIABLE, Flattened, flatten, links_of, n_terms_of, steps_of_tree
from .cover import DEPTH, TOLERANCE, Cover, UnsureError
from .inversion import PieceSums, invert
from .potential import RangePotential
from .tilt import Tilter

_ENOUGH_INDEPENDENT = 0.25  # of the counted variables
_ALLOWANCE, _MOST_GROWTH = 2, 12  # of the tree for sums, as multiples of the component's own


class Tilted:
    """Solves one row, or raises `UnsureError` before it has written anything.

    Z and the beliefs come from Fourier inversion, or from bands if the tree is balanced.
    """

    def __init__(
        self, network: Network, shapes: Shapes, factor: int, budget: banded.Budget
    ) -> None:
        self._network, self._factor, self._budget = network, factor, budget
        self._links, self._steps = links_of(network, factor), steps_of_tree(network, shapes)
        self._work, self._n_terms = shapes.works[0], n_terms_of(shapes)
        self._unused = [shapes]  # a list, so that its memory can be freed after one use

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Add log Z, and write the beliefs, for a problem of one row."""
        tilter = Tilter(self._for_sums, problem, is_max=False)
        reach = tilter.reaches()[-1].tolist()
        if (potential := self._potential(problem, reach, beliefs)) is None:
            return
        cover, sums = Cover(tilter, potential), _Sums()
        for piece in cover:
            if self._budget.is_balanced:
                before = (
                    math.exp(min(float(sums.log_z - piece.bound), DEPTH)) if sums.total else 0.0
                )
                piece_sums = banded.sums_of(tilter, piece, before, self._budget).piece_sums()
            else:
                piece_sums = invert(tilter, piece, reach, self._links[0], self._budget.most_work)
            sums.add(piece.bound, piece_sums)
            cover.floor = sums.log_z - DEPTH if sums.error < sums.total else -math.inf
        if not sums.error < TOLERANCE * sums.total:
            raise UnsureError
        beliefs.log_partition += float(sums.log_z) + tilter.scale
        masses = np.maximum(sums.masses, 0)[None]
        own = tilter.flattened.leaves
        leaves.gather(own, tilter.inputs, masses, beliefs.logits, beliefs.values)
        start = problem.layout.factors.offsets[self._factor] + self._fixed_total(problem)
        for first, chances in sums.count_beliefs():
            beliefs.values[0, start + first :][: chances.size] = chances

    def decode(self, problem: Problem, found: Decoding, options: Options) -> None:
        """Draw states, or choose the best."""
        self._decode(problem, found, options.rng)

    def rank(self, problem: Problem, _: int) -> Ranking:
        """Only the best state."""
        found = Decoding(np.zeros((1, problem.layout.n_variables, 1), np.int32))
        scores, own = np.array(self._decode(problem, found, None)), self._network.variables
        return Ranking(own, scores, found.states[: scores.size, own, 0])

    def _decode(
        self, problem: Problem, found: Decoding, rng: np.random.Generator | None
    ) -> list[float]:
        """Return the best score or log Z, unless no state is allowed."""
        tilter, states = Tilter(self._in_order, problem, is_max=rng is None), found.states[0]
        if (potential := self._potential(problem, tilter.reaches()[-1].tolist(), found)) is None:
            return []
        cover = Cover(tilter, potential)
        if rng is None:
            return [float(banded.choose(tilter, cover, states, self._budget)) + tilter.scale]
        return [float(banded.draw(tilter, cover, rng, states, self._budget)) + tilter.scale]

    def _fixed_total(self, problem: Problem) -> int:
        """What the fixed variables add to the count."""
        layout, (_, _, strides, targets, levels, _) = problem.layout, problem.layout.states
        states = problem.parameters.states[0, layout.scope(self._factor)]
        links = layout.factors.starts[self._factor] + np.flatnonzero(states != FREE)
        return int(steps_of(levels, strides[links], targets[links], states[states != FREE]).sum())

    def _potential(
        self, problem: Problem, reach: list[float], findings: Findings
    ) -> RangePotential | None:
        """The potential on the reachable totals. If it allows none, note the row infeasible."""
        factors, factor, fixed = problem.row(0).factors, self._factor, self._fixed_total(problem)
        if reach[0] > reach[1]:
            first = self._network.variables[0]
            findings.infeasible[0] = problem.layout.no_state_for(variable=first)
            return None
        low, high, form = factors.bounds[factor - factors.first_count].tolist()
        table = factors.values[factors.offsets[factor] + fixed :]
        potential = RangePotential(table, low - fixed, high - fixed).within(*reach)
        if potential.low <= potential.high and form == FLAT and not potential.at(potential.low):
            return potential._replace(table=None)
        if potential.hull() is None:
            findings.infeasible[0] = problem.layout.no_state_for(factor)
            return None
        return potential

    @property
    def order(self) -> Integers:
        """The elimination order of the tree."""
        variables = self._steps[:, VARIABLE]
        return np.extract(variables != NONE, variables).astype(np.int64)

    @lazy
    def _in_order(self) -> Flattened:
        unused, self._unused = self._unused, []
        (shapes,) = unused or [Orders(self._network).measured(self.order, np.full(1, np.inf))]
        return flatten(self._network, shapes, self._links)

    @lazy
    def _for_sums(self) -> Flattened:
        """The circuit for inversion, reordered if too few variables are independent."""
        network, order, strides = self._network, self.order, self._links[0]
        n_independent = np.count_nonzero(bounds.independent_weights(self._steps, strides))
        if self._budget.is_balanced or n_independent >= _ENOUGH_INDEPENDENT * np.count_nonzero(
            strides
        ):
            return self._in_order
        orders = Orders(network)
        allowance = _ALLOWANCE * self._n_terms / order.size
        self._unused = []
        order = bounds.spread_out(orders.graph, order, strides, network.structure.sizes, allowance)
        shapes = orders.measured(order, limits := np.full(1, _MOST_GROWTH * self._work))
        is_affordable = shapes.works[0] <= limits[0]
        return flatten(network, shapes, self._links) if is_affordable else self._in_order


class _Sums:
    """Running sums over the pieces, in units of the first one's bound."""

    def __init__(self) -> None:
        self.total = self.error = 0.0
        self.masses: Floats = np.zeros(1)
        self._counts: list[tuple[int, Floats]] = []

    def add(self, bound: Fraction, piece_sums: PieceSums) -> None:
        """Add a piece. Its bound is never far above the first, so nothing overflows."""
        self._unit: Fraction = self._unit if self._counts else bound
        scale = math.exp(bound - self._unit)
        self.total = self.total + scale * piece_sums.total
        self.error = self.error + scale * piece_sums.error
        self.masses = self.masses + scale * piece_sums.masses
        self._counts.append((piece_sums.first, scale * piece_sums.counts))

    @property
    def log_z(self) -> Fraction:
        """log Z so far, without `Tilter.scale`."""
        return self._unit + Fraction(math.log(self.total))

    def count_beliefs(self) -> list[tuple[int, Floats]]:
        """Each piece's first total, and the probabilities from there on."""
        return [(first, np.clip(masses / self.total, 0, 1)) for first, masses in self._counts]
