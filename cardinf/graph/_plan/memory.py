"""Allocating the tables of a tree, with checkpointing if they are too many to keep.

The steps then go in *segments* that reuse one buffer. Only the tables that a later segment needs
are kept, and each segment is recomputed on the way back.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Integers
from .._model.arrays import running_starts


class Placement(NamedTuple):
    """Where the result of each step lies, counted in cells from 0."""

    starts: Integers
    cuts: list[int]  # the first step of each segment, and the end of the last
    n_cells: int
    n_kept: int  # the first cells, which no later segment overwrites


def place(tree: Integers, sizes: Integers, most_cells: float, unit: int = 1 << 12) -> Placement:
    """Place the tables, with checkpoints past `most_cells`. `sizes` includes the leaves.

    A segment is about √(all cells · largest table), where no table counts as less than `unit`.
    """
    n_leaves, own = sizes.size - len(tree), sizes[sizes.size - len(tree) :]
    starts = running_starts(own)
    if starts[-1] <= most_cells:
        return Placement(starts[:-1], [0, own.size], int(starts[-1]), int(starts[-1]))
    segments = starts[:-1] // math.isqrt(int(starts[-1]) * max(int(own.max()), unit))
    users = np.full(sizes.size, -1)
    users[tree] = segments[:, None]
    is_kept = users[n_leaves:] != segments
    cuts = np.flatnonzero(np.diff(segments, prepend=-1, append=-1))
    kept, shared = running_starts(own * is_kept), running_starts(own * ~is_kept)
    offsets = kept[-1] + shared[:-1] - np.repeat(shared[cuts[:-1]], np.diff(cuts))
    n_cells = int(kept[-1] + np.diff(shared[cuts]).max())
    return Placement(np.where(is_kept, kept[:-1], offsets), cuts.tolist(), n_cells, int(kept[-1]))
