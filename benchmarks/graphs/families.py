"""Generated models that are hard to estimate, but just small enough for an exact answer.

Each function draws one model, and its difficulty, from a generator.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

import cardinf as ci
from cardinf.graph import FactorGraph


def grid_pairs(side: int) -> NDArray[np.int64]:
    """The neighbours in a square grid."""
    ids = np.arange(side * side).reshape(side, side)
    return np.vstack([np.stack([a[:, :-1], a[:, 1:]], -1).reshape(-1, 2) for a in (ids, ids.T)])


def spins(fields: NDArray[np.float64], pairs: ArrayLike, couplings: ArrayLike) -> FactorGraph:
    """An Ising model over values of -1 and 1."""
    g, pairs = FactorGraph(), np.asarray(pairs)
    couplings = np.broadcast_to(couplings, len(pairs))
    pulls = np.bincount(pairs.ravel(), np.repeat(couplings, 2), fields.size)
    g.add_variables(range(fields.size), 2 * (fields - pulls))
    g.add_edges(pairs, 4 * couplings)
    return g


def margins(logits: NDArray[np.float64], rows: ArrayLike, columns: ArrayLike) -> FactorGraph:
    """Binary matrices with these sums."""
    g, ids = FactorGraph(), np.arange(logits.size).reshape(logits.shape)
    g.add_variables(ids, logits)
    for line, total in zip([*ids, *ids.T], np.append(rows, columns), strict=True):
        g.add_cardinality(line, ci.exactly(total))
    return g


def _parity(k: int, weight: float) -> NDArray[np.float64]:
    return np.where(np.indices([2] * k).sum(axis=0) % 2, -weight, 0.0)


def images(r: Generator) -> FactorGraph:
    """Attractive grids of 14 × 14, from weak to frozen."""
    return spins(r.normal(0, r.uniform(0.05, 0.6), 196), grid_pairs(14), r.uniform(0.2, 1.0))


def spin_glasses(r: Generator) -> FactorGraph:
    """Grids of 14 × 14, with couplings of both signs."""
    return spins(r.normal(0, 0.3, 196), grid_pairs(14), r.normal(0, r.uniform(0.5, 3), 364))


def images_with_a_count(r: Generator) -> FactorGraph:
    """Attractive grids of 10 × 10, whose area is fixed, bounded or has a prior."""
    g, k = spins(r.normal(0, 0.4, 100), grid_pairs(10), r.uniform(0.2, 0.9)), r.integers(5, 60)
    priors = ci.exactly(k), ci.at_most(k), -((np.arange(101) - k) ** 2) / r.uniform(2, 200)
    g.add_cardinality(range(100), priors[r.integers(3)])
    return g


def dense(r: Generator) -> FactorGraph:
    """All pairs of 24 spins, and half of the models with a fixed count."""
    pairs = [*itertools.combinations(range(24), 2)]
    g = spins(r.normal(0, 0.2, 24), pairs, r.normal(0, r.uniform(0.1, 0.8), len(pairs)))
    if r.random() < 0.5:
        g.add_cardinality(range(24), ci.exactly(r.integers(3, 12)))
    return g


def matchings(r: Generator) -> FactorGraph:
    """16 points, and noisy copies of them."""
    points, noise = r.random((16, 2)), r.uniform(0.02, 0.2)
    gaps = points[:, None] - points - r.normal(0, noise, (16, 2))
    return margins(-(gaps**2).sum(axis=2) / (2 * noise**2), [1] * 16, [1] * 16)


def bayesian_networks(r: Generator) -> FactorGraph:
    """70 nodes with three parents and skewed tables, of which the last 20 are observed."""
    g, logits = FactorGraph(), np.zeros(70)
    logits[50:] = r.choice([-np.inf, np.inf], 20)
    g.add_variables(range(70), logits)
    skew = r.uniform(0.15, 1)
    for child in range(3, 70):
        table = np.log(r.dirichlet([skew, skew], (2, 2, 2)) + 1e-12)
        g.add_table([*r.choice(child, 3, replace=False), child], table)
    return g


def parity_codes(r: Generator) -> FactorGraph:
    """56 noisy bits under 28 checks of six."""
    g, noise = FactorGraph(), r.uniform(0.8, 2)
    g.add_variables(range(56), 2 * r.normal(-1, noise, 56) / noise**2)
    g.add_tables([r.choice(56, 6, replace=False) for _ in range(28)], _parity(6, np.inf))
    return g


def two_peaks(r: Generator) -> FactorGraph:
    """A frozen random graph, whose fields give its lesser peak from 1% to half of the mass."""
    pairs, fields = np.argwhere(np.triu(r.random((50, 50)) < 0.11, 1)), r.normal(0, 0.3, 50)
    return spins(fields - fields.mean() + r.uniform(0, 2.3) / 50, pairs, r.uniform(0.7, 2))


def narrow_peak(r: Generator) -> FactorGraph:
    """Soft parity checks of three on 36 bits, which let one hidden state rival the rest."""
    g, hidden = FactorGraph(), r.integers(2, size=36)
    g.add_variables(range(36))
    weight = r.uniform(0.9, 1.8)
    for scope in (r.choice(36, 3, replace=False) for _ in range(60)):
        g.add_table(scope, _parity(3, weight)[:: -1 if hidden[scope].sum() % 2 else 1])
    return g


def peaked_counts(r: Generator) -> FactorGraph:
    """A grid of 10 × 10, whose prior on the area gives a far, narrow peak from 10% to 99%."""
    g = spins(r.normal(0, 0.4, 100), grid_pairs(10), r.uniform(0.05, 0.4))
    areas, centre, table = np.arange(101), r.choice([0, 3, 8, 15, 88, 100]), np.zeros(101)
    count, is_near = g.add_cardinality(areas[:-1], None), abs(areas - centre) <= r.integers(3)
    whole, peak = (
        g.infer(parameters={count: f}, method="exact").log_partition
        for f in (table, np.where(is_near, 0, -np.inf))
    )
    g.add_cardinality(areas[:-1], is_near * (whole - peak + r.uniform(-2.2, 4.6)))
    return g


def boltzmann_machines(r: Generator) -> FactorGraph:
    """18 hidden units and 80 visible, whose weights store three patterns."""
    weights = r.normal(size=(18, 3)) @ r.normal(size=(3, 80)) + r.normal(size=(18, 80))
    pairs = np.indices(weights.shape).reshape(2, -1).T + np.array([0, 18])
    return spins(r.normal(0, 0.2, 98), pairs, r.uniform(0.02, 0.15) * weights.ravel())


def potts_grids(r: Generator) -> FactorGraph:
    """8 × 8 pixels with four labels."""
    g = FactorGraph()
    g.add_categorical(range(64), r.normal(0, r.uniform(0.1, 1), (64, 4)))
    g.add_tables(grid_pairs(8), r.uniform(0.5, 2.5) * np.eye(4))
    return g


def fixed_margins(r: Generator) -> FactorGraph:
    """Weighted 7 × 12 matrices with skewed sums."""
    seen = r.random((7, 12)) < r.beta(1, 1, (7, 1)) * r.uniform(0.5, 1.3, 12)
    return margins(r.normal(0, r.uniform(0, 4), seen.shape), seen.sum(axis=1), seen.sum(axis=0))


def bags(r: Generator) -> FactorGraph:
    """40 items in five classes, with every class total."""
    g = FactorGraph()
    g.add_categorical(range(40), r.normal(0, r.uniform(0.5, 6), (40, 5)))
    for state, total in enumerate(r.multinomial(40, r.dirichlet(np.ones(5)))):
        g.add_cardinality(range(40), ci.exactly(total), state=state)
    return g


def stiff_loops(r: Generator) -> FactorGraph:
    """A random graph on 80 spins, in which a third of the edges are nearly deterministic."""
    pairs = np.argwhere(np.triu(r.random((80, 80)) < 0.05, 1))
    sizes = np.where(r.random(len(pairs)) < 1 / 3, r.uniform(3, 12), 0.5)
    return spins(r.normal(0, 0.3, 80), pairs, sizes * r.choice([-1, 1], len(pairs)))


def colourings(r: Generator) -> FactorGraph:
    """A random graph on 45 nodes that three colours suffice for, with preferences."""
    g, hidden = FactorGraph(), r.integers(3, size=45)
    g.add_categorical(range(45), r.normal(0, 0.5, (45, 3)))
    is_edge = (r.random((45, 45)) < r.uniform(0.1, 0.16)) & (hidden[:, None] != hidden)
    g.add_tables(np.argwhere(np.triu(is_edge, 1)), np.where(np.eye(3), -np.inf, 0))
    return g


def budgets(r: Generator) -> FactorGraph:
    """A ring of 40 items under two weighted totals, one bounded and one nearly fixed."""
    ring = np.stack([np.arange(40), np.roll(np.arange(40), 1)], axis=1)
    g, chosen = (
        spins(r.normal(0, 1, 40), ring, r.normal(0, 1, 40)),
        r.random(40) < r.uniform(0.2, 0.5),
    )
    costs, sizes = r.integers(1, 20, (2, 40))
    g.add_cardinality(range(40), ci.at_most(costs @ chosen), weights=costs)
    g.add_cardinality(
        range(40), ci.between(sizes @ chosen, sizes @ chosen + r.integers(3)), weights=sizes
    )
    return g


Family = Callable[[Generator], FactorGraph]

# The check was set with the first in view, and only measured on the second.
TUNED: list[Family] = [
    images, spin_glasses, images_with_a_count, dense, matchings, bayesian_networks, parity_codes,
    two_peaks, narrow_peak, peaked_counts,
]  # fmt: skip
HELD_OUT: list[Family] = [
    boltzmann_machines, potts_grids, fixed_margins, bags, stiff_loops, colourings, budgets,
]  # fmt: skip
