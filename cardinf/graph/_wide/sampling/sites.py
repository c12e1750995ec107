"""Preparing a model for Gibbs sampling, with its hard constraints relaxed.

No single change keeps `exactly(k)`. So the chains run on an extended space, in which a factor at a
forbidden or very unlikely entry may be *broken*, and then has an auxiliary weight. Only states with
nothing broken count, and they have the true distribution whatever those weights are.
"""

from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ..._model.arrays import aranges, running_starts
from ..model import Model
from .moves import Couplings
from .tilts import Tilts
from .worm import Worm, worm_of

_TABLE_MARGIN, _COUNT_MARGIN = 10.0, 5.0  # how far below its auxiliary weight an entry may break
_ROOMY = 6  # steps; single changes move freely in a count whose likely totals span as many


class Breaks(NamedTuple):
    """The entries that may break. Those of a table, or of one side of a count, share a price."""

    entries: Integers
    heights: Floats  # their auxiliary weights before the price, as logs
    prices: Integers  # which one each has
    shares: Floats  # for each price, its share of the breaks that is aimed at


class Sites(NamedTuple):
    """The model with its edges apart, since most visits in images and dense models need no more."""

    model: Model  # the other factors, with the rest of the edges' tables in its logits
    edges: Couplings
    worm: Worm
    breaks: Breaks


def sites_of(model: Model, tilts: Tilts, typical: Integers) -> Sites:
    """Relax a model, with weights set by `typical`, any allowed state that is not unlikely."""
    peaks = tilts.peaks - model.origins[model.first_count :]
    model, edges = _without_edges(model)
    of_tables = _table_breaks(model, typical)
    of_counts = _count_breaks(model, tilts.shifts, peaks)
    entries, heights, owners = map(np.concatenate, zip(of_tables, *of_counts, strict=True))
    owners, prices = np.unique(owners, return_inverse=True)
    shares = np.bincount(model.tables, np.diff(model.scope_starts))[owners // 2] + 1e-9
    worm = worm_of(model, tilts.logits, np.isin(model.tables, owners // 2))
    return Sites(model, edges, worm, Breaks(entries, heights, prices, shares / shares.sum()))


def _without_edges(model: Model) -> tuple[Model, Couplings]:
    pairs = np.flatnonzero(np.diff(model.scope_starts[: model.first_count + 1]) == 2)
    scopes = model.scopes[model.scope_starts[pairs, None] + np.arange(2)]
    ends, strides, _ = scopes.transpose(2, 0, 1)
    is_binary = (model.sizes[ends] == 2).all(axis=1)
    pairs, ends, strides = pairs[is_binary], ends[is_binary], strides[is_binary]
    steps = strides @ np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
    tables = model.values[model.origins[pairs, None] + steps]
    is_edge = (tables > -np.inf).all(axis=1)
    pairs, ends, tables = pairs[is_edge], ends[is_edge].ravel(), tables[is_edge]
    gains = (tables[:, 1:3] - tables[:, :1]).ravel()
    logits = model.logits + np.bincount(model.state_starts[ends] + 1, gains, model.logits.size)
    weights, order = (tables * [1, -1, -1, 1]).sum(axis=1), ends.argsort(kind="stable")
    starts = running_starts(np.bincount(ends, minlength=model.sizes.size))
    is_kept = np.ones(model.origins.size, np.bool_)
    is_kept[pairs] = False
    rest = model.with_factors(is_kept)
    kept, tables = np.unique(rest.tables, return_inverse=True)
    firsts, lengths = model.table_starts[kept], np.diff(model.table_starts)[kept]
    rest = rest._replace(
        logits=logits,
        origins=rest.origins + (running_starts(lengths)[:-1] - firsts)[tables],
        tables=tables,
        table_starts=running_starts(lengths),
        values=model.values[aranges(firsts, lengths)],
    )
    return rest, Couplings(starts, ends[order ^ 1], weights[order // 2])


def _table_breaks(model: Model, typical: Integers) -> tuple[Integers, Floats, Integers]:
    """Tables' breakable entries, their heights (the typical state's), and 2 · their tables."""
    tables, lengths = model.tables[: model.first_count], np.diff(model.table_starts)
    heights = np.full(lengths.size, -np.inf)
    np.maximum.at(heights, tables, model.values[model.entries(typical)[: tables.size]])
    owners = np.repeat(np.arange(lengths.size), lengths)
    entries = np.flatnonzero(model.values < heights[owners] - _TABLE_MARGIN)
    return entries, heights[owners[entries]], 2 * owners[entries]


def _count_breaks(
    model: Model, shifts: Floats, peaks: Integers
) -> list[tuple[Integers, Floats, Integers]]:
    """The same for counts, plus 1 above the peak. The heights' slope is the tilt's shift."""
    found, first = [], model.first_count
    counts = model.potentials(), model.tables[first:], model.longest_steps(), shifts, peaks
    for (origin, values), table, step, shift, peak in zip(*counts, strict=True):
        heights = values[peak] + shift * (np.arange(values.size) - peak)
        likely = np.flatnonzero(is_likely := values >= heights - _COUNT_MARGIN)
        if likely[-1] - likely[0] < _ROOMY * step or np.diff(likely).max() > 1:
            # One step beyond the likely totals leads from any allowed state to any other.
            near = np.arange(max(0, likely[0] - step), min(values.size, likely[-1] + step + 1))
            weak = near[~is_likely[near]]
            found.append((origin + weak, heights[weak] - np.log(step), 2 * table + (weak > peak)))
    return found
