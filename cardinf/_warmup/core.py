"""Calls that reach the kernels of `Cardinality` and of `cardinf.stats`."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._checks import check_cotangent
from .._distribution import Cardinality
from .._engine.routes import ROUTES
from .._kernels.common.route import Route, Task
from .._kernels.common.rows import Cotangents
from .._potentials import at_most
from .._runtime.compiler import compile_for
from ..stats import poisson_binomial

_N = 4


def _route(route: Route, dtype: DTypeLike) -> None:
    """Solvers are compiled for their types, so it does not matter which rows a route takes."""
    batch, rows = Cardinality(np.zeros((1, _N), dtype))._engine.batch, np.zeros(1, np.int64)
    task = Task(0, 1, np.zeros(1, np.bool_), np.empty(1), np.empty(1), False)
    for query, solver in route.solvers.items():
        out = np.empty((1, _N), np.float64 if query == "anchors" else dtype)
        operands: list[Any] = [None]
        if query == "samples":
            out, operands = np.empty((1, 1, _N), np.uint8), [np.uint64(0)]
        elif query == "covariances":
            out, operands = np.empty((1, _N, _N), dtype), [rows]
        elif query.endswith("gradients"):
            operands = [
                Cotangents(check_cotangent(out[:0], _N, own), rows) for own in (dtype, float)
            ]
        for scratch, operand in product({np.float64, dtype}, operands):
            if scratch is np.float64 or solver.in_float32:
                own = task._replace(scratch=np.empty(1, scratch))
                compile_for(solver.kernel, batch, own, out, operand)


def _queries(dtype: DTypeLike) -> None:
    """The fallbacks, and the kernels that no route owns."""
    x = np.array([[1e15, 0.0, 1.0, 2.0]], dtype)
    for d in Cardinality(x, np.arange(_N + 1.0) % 2, method="chain"), Cardinality(x):
        for query in d.marginals, d.log_marginals, d.log_partition, d.count_log_pmf, d.max_messages:
            query()
        d.log_prob(d.mode())
        d.sample(rng=0)
        d.count_log_prob(at_most(1))


TASKS = [
    *(partial(_route, route, dtype) for dtype in (np.float64, np.float32) for route in ROUTES),
    *(partial(_queries, dtype) for dtype in (np.float64, np.float32)),
    partial(poisson_binomial, [0.5, 0.5], [1, 2]),
    partial(poisson_binomial, [0.5, 0.5], [1, 2], given=at_most(1)),
]
