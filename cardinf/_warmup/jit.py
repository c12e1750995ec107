"""Calls of `cardinf.jit` from Python, on float64 arrays."""

import numpy as np

from .. import jit


def _rows() -> None:
    x, f, out = np.zeros(2), np.zeros(3), np.empty(2)
    jit.log_partition(x, f)
    for query in jit.marginals, jit.messages, jit.max_messages:
        query(x, f, out)
    jit.sample(x, f, np.random.default_rng(0), out)


TASKS = [_rows]
