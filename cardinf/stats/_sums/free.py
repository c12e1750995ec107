"""The law of the sum without a potential: a convolution over the classes."""

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.polynomials.weighted_sum import add_multiples
from ..._runtime.simd import WIDTH
from . import classes

_LARGEST_CLASS = 1 << 15  # whose own law comes soon enough for Ctrl-C


def free_law(logits: Floats, weights: Integers) -> Floats:
    """For each row, the log-weight of every sum from 0 up. Small weights first keep it short."""
    is_used = weights > 0
    logits, weights = logits[:, is_used], weights[is_used]
    steps, sizes = _short_classes(weights)
    width, widths = int(weights.sum()) + 1, np.cumsum(steps * sizes) + 1
    terms = (widths + WIDTH) * (sizes + 1.0)
    classes.require_terms(len(logits) * terms.sum())
    laws, starts = classes.class_laws(logits, sizes)
    stages = np.column_stack([steps, starts, starts + sizes + 1, widths])
    cells = classes.empty_cells(len(logits), width + WIDTH)
    scratch = np.empty((len(weights) + 1, 3))
    cells[:, 1, width - 1] = 0.0
    for rows, own in classes.calls(len(logits), terms):
        add_multiples(cells[rows], laws[rows], stages[own], scratch)
    return classes.logs_of(cells[:, :, width - 1 :: -1])


def _short_classes(weights: Integers) -> tuple[Integers, Integers]:
    """Each class's step and size. One that would take long to add is cut into several."""
    firsts, lasts = weights.searchsorted(weights), weights.searchsorted(weights, "right") - 1
    most = (classes.TERMS_AT_ONCE // weights.cumsum()[lasts]).clip(1, _LARGEST_CLASS)
    starts = np.flatnonzero((np.arange(len(weights)) - firsts) % most == 0)
    return weights[starts], np.diff(starts, append=len(weights))
