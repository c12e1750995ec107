"""Answering one row's queries about a part with a tilted count."""

import functools
import math
from fractions import Fraction

import numpy as np

from ...._kernels.common.rows import FLAT
from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.compensated import SHRINK
from ...._runtime.lazy import lazy
from ..._model.arrays import steps_of
from ..._model.beliefs import Beliefs, Decoding, Findings
from ..._model.problem import Problem
from ..._options import Options
from ..._parts import Parts
from ..elimination.leaves import HUGE
from ..elimination.passes import POSTERIORS
from ..elimination.program import Program
from ..planning.buckets import write
from ..planning.search import Choice
from . import bounds, decoding
from .circuit import Circuit, flatten, link_columns
from .cover import DEPTH, TOLERANCE, Cover, UnsureError
from .mixture import Mixed, lanes_for, mix
from .potential import Potential
from .tilt import Tilter

_ENOUGH_STANDING = 0.25  # of the counted variables
_ALLOWANCE, _MOST_GROWTH = 2, 12  # of the program for the bound, as multiples of the part's own


class Tilted:
    """Solves problems of one row. It raises `UnsureError` before it has added to any beliefs."""

    def __init__(self, parts: Parts, choice: Choice, most_terms: float) -> None:
        self._parts, self._choice, self._most_terms = parts, choice, most_terms
        self._links = link_columns(parts.layout, choice.tilted)
        self._circuit = flatten(choice.program, self._links)

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Add log Z, and write the beliefs."""
        tilter = Tilter(self._choice.program, self._circuit, problem, False)
        if (
            potential := self._potential(problem, tilter, reach := tilter.reach(), beliefs)
        ) is None:
            return
        cover, sums = Cover(tilter, potential), _Sums()
        for piece in cover:
            bound = functools.partial(self._transform_bound, problem, tilter, piece.tilt.field)
            sums.add(piece.bound, mix(tilter, piece, reach, bound, self._most_terms))
            cover.floor = sums.log_z - DEPTH if sums.error < sums.total else -math.inf
        if not sums.error < TOLERANCE * sums.total:
            raise UnsureError
        _require_no_mask(potential, sums.log_z)
        beliefs.log_partition += float(sums.log_z) + tilter.cells.scales[0].sum() / SHRINK
        tilter.cells.array[0, POSTERIORS, : sums.masses.size, 0] = np.maximum(sums.masses, 0)
        tilter.cells.gather(beliefs.logits, beliefs.values)
        start = problem.layout.factors.offsets[self._choice.tilted] + self._fixed_total(problem)
        for first, chances in sums.count_beliefs():
            beliefs.values[0, start + first :][: chances.size] = chances

    def decode(self, problem: Problem, found: Decoding, options: Options) -> None:
        """Draw states, or choose the best."""
        tilter = Tilter(self._choice.program, self._circuit, problem, options.rng is None)
        if (potential := self._potential(problem, tilter, tilter.reach(), found)) is None:
            return
        cover, states = Cover(tilter, potential), found.states[0]
        if options.rng is None:
            score = decoding.choose(tilter, cover, states, self._most_terms)
        else:
            score = decoding.draw(tilter, cover, options.rng, states, self._most_terms)
        _require_no_mask(potential, score)

    def _fixed_total(self, problem: Problem) -> int:
        """What the fixed variables add to the count."""
        fixed = np.flatnonzero(~problem.is_free)
        (strides, targets), states = self._links[:, fixed], problem.parameters.states[0, fixed]
        return int(steps_of(problem.layout.states.levels, strides, targets, states).sum())

    def _potential(
        self, problem: Problem, tilter: Tilter, reach: tuple[float, float], findings: Findings
    ) -> Potential | None:
        """On the totals within reach. If it allows none of them, that is noted instead."""
        factors, factor, fixed = (
            problem.row(0).factors,
            self._choice.tilted,
            self._fixed_total(problem),
        )
        if reach[0] > reach[1]:
            tilter.cells.load(range(1))
            tilter.cells.maximise()
            findings.infeasible[0] = tilter.cells.explain(0)
            return None
        low, high, form = factors.bounds[factor - factors.first_count].tolist()
        table = factors.values[factors.offsets[factor] + fixed :]
        potential = Potential(table, low - fixed, high - fixed).within(*reach)
        if potential.low <= potential.high and form == FLAT and not potential.at(potential.low):
            return potential._replace(table=None)
        if potential.hull() is None:
            findings.infeasible[0] = problem.layout.no_state_for(factor)
            return None
        return potential

    def _transform_bound(
        self, problem: Problem, tilter: Tilter, field: float, period: int
    ) -> Floats:
        program, circuit, weights = self._for_bound
        if program is not tilter.program:
            tilter = Tilter(program, circuit, problem, False)
            tilter.tilt(field)
        return bounds.transform_bound(tilter, weights, period, lanes_for(tilter, 1))

    @lazy
    def _for_bound(self) -> tuple[Program, Circuit, Integers]:
        """A program with many free-standing variables, and their weights. A chain's has one."""
        parts, choice, strides = self._parts, self._choice, self._links[0]
        weights = bounds.free_standing(choice.program, strides)
        if np.count_nonzero(weights) < _ENOUGH_STANDING * parts.sizes[choice.tilted]:
            order = choice.order[parts.of_variable[choice.order] == choice.parts[0]]
            allowance = _ALLOWANCE * choice.program.n_terms / order.size
            is_first = bounds.spread_out(
                choice.graph, order, strides, parts.layout.states.sizes, allowance
            )
            limits = np.zeros(len(parts))
            limits[choice.parts] = limit = _MOST_GROWTH * (
                choice.program.n_terms + self._circuit.base
            )
            order = np.concatenate([order[is_first], order[~is_first]])
            program, costs, _ = write(parts, order, choice.counts, limits)
            if costs.max() <= limit:
                return (
                    program,
                    flatten(program, self._links),
                    bounds.free_standing(program, strides),
                )
        return choice.program, self._circuit, weights


class _Sums:
    """Over the pieces, as multiples of the first one's bound."""

    def __init__(self) -> None:
        self.total = self.error = 0.0
        self.masses: Floats = np.zeros(1)
        self._counts: list[tuple[int, Floats]] = []

    def add(self, bound: Fraction, mixed: Mixed) -> None:
        """No bound lies far above the first."""
        self._unit: Fraction = self._unit if self._counts else bound
        scale = math.exp(bound - self._unit)
        self.total, self.error = self.total + scale * mixed.total, self.error + scale * mixed.error
        self.masses = self.masses + scale * mixed.masses
        self._counts.append((mixed.first, scale * mixed.counts))

    @property
    def log_z(self) -> Fraction:
        """Less the leaves' scale."""
        return self._unit + Fraction(math.log(self.total))

    def count_beliefs(self) -> list[tuple[int, Floats]]:
        """Each piece's first total, and the chances from there on."""
        return [(first, np.clip(masses / self.total, 0, 1)) for first, masses in self._counts]


def _require_no_mask(potential: Potential, score: Fraction | float) -> None:
    """A state that pays a mask, or anything near one, needs the care of plain elimination."""
    table = potential.table
    top = 0.0 if table is None else table[potential.low : potential.high + 1].max()
    if not (abs(top) < HUGE and score - top > -HUGE / 100):
        raise UnsureError
