"""What both sums need: the laws of the classes, a limit on the work, and a table of weights."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..._count.logs import pieces
from ..._distribution import Cardinality
from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.compensated import SHRINK
from ..._kernels.numerics.extended import ZERO
from ..._kernels.numerics.vector_math import LOG_2
from ..._potentials import PotentialLike
from ..._runtime.memory import require_memory

CURE = "round the weights to a coarser unit"
TERMS_AT_ONCE = 1 << 27  # between two chances for Ctrl-C
_MOST_TERMS = 1e12  # some minutes of work
_BYTES_PER_CELL = 32  # with its logarithm


def class_laws(logits: Floats, sizes: Integers) -> tuple[Floats, Integers]:
    """The log-weights of the counts of consecutive classes, end to end, and their starts."""
    firsts = sizes.cumsum() - sizes
    starts = firsts + np.arange(len(sizes))
    laws = np.empty((len(logits), logits.shape[1] + len(sizes)))
    for size in set(sizes.tolist()):
        x = logits[:, firsts[sizes == size, None] + np.arange(size)]
        laws[:, starts[sizes == size, None] + np.arange(size + 1)] = count_laws(x)
    return laws, starts


def count_laws(logits: Floats, potential: PotentialLike = None) -> Floats:
    """The log-weights of the counts, of which the largest is near 0."""
    if potential is not None or (logits != logits[..., :1]).any():
        # Sorting makes runs of equal trials, which take linear time.
        return Cardinality(np.sort(logits), potential).count_log_pmf()
    # A binomial need not wait for the compiler. Its logs fall both ways from the mode.
    n = logits.shape[-1]
    logs, ups = np.zeros((*logits.shape[:-1], n + 1)), np.arange(n) + 1
    slopes = logits + np.log(ups[::-1] / ups)
    logs[..., 1:] += np.minimum(slopes, 0).cumsum(axis=-1)
    logs[..., :-1] -= np.maximum(slopes, 0)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    return logs


def require_terms(n_terms: float) -> None:
    """Refuse a job that would seem to hang."""
    if n_terms > _MOST_TERMS:
        raise ValueError(
            f"the distribution would take {n_terms:.0e} terms, and the limit is {_MOST_TERMS:.0e}; "
            f"{CURE}"
        )


def require_cells(n_cells: float) -> None:
    """Refuse a table that would not fit."""
    require_memory(int(_BYTES_PER_CELL * n_cells), "the table of sums", CURE)


def calls(n_rows: int, terms: Floats) -> Iterator[tuple[slice, slice]]:
    """Slice rows and steps into kernel calls short enough for Ctrl-C, given each step's terms."""
    turns = terms.cumsum() // TERMS_AT_ONCE
    cuts = [0, *(np.flatnonzero(turns[1:] > turns[:-1]) + 1).tolist(), len(terms)]
    n_together = max(1, int(TERMS_AT_ONCE // (terms.sum() + 1)))
    for row in range(0, n_rows, n_together):
        for first, last in itertools.pairwise(cuts):
            yield slice(row, row + n_together), slice(first, last)


def empty_cells(n_rows: int, size: int, *, is_plain: bool = False) -> Floats:
    """Zeros, as plain floats or as the two rows of extended numbers."""
    zero = np.array([0.0] if is_plain else ZERO)[:, None]
    cells = np.empty((n_rows, len(zero), size))
    for piece in pieces(cells.shape):
        cells[piece] = zero
    return cells


def logs_of(cells: Floats) -> Floats:
    """Each row's logarithms, less a constant that brings the largest near 0 to keep its digits."""
    is_plain, logs = cells.shape[1] == 1, np.empty(cells[:, 0].shape)
    top = (np.frexp(cells[:, 0].max(axis=1))[1] if is_plain else cells[:, 1].max(axis=1))[:, None]
    for piece in pieces(logs.shape):
        own = cells[piece].swapaxes(0, 1)
        mantissas, exponents = np.frexp(own[0]) if is_plain else own
        logs[piece] = np.log(mantissas) + (exponents - top) * (
            LOG_2 if is_plain else LOG_2 / SHRINK
        )
    return logs
