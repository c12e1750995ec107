"""The speed of large grids, assignments and nests, and of the row functions for compiled code."""

import functools
import itertools
import time
import warnings
from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

import cardinf as ci
from benchmarks.graphs.families import grid_pairs
from benchmarks.graphs.races import Row, checked_error, duration
from benchmarks.measure import best_times, peak_bytes
from benchmarks.report import machine
from cardinf import jit
from cardinf.graph import ConvergenceWarning, FactorGraph, Inference
from rbm._experiments.runner.tables import table

Build = Callable[[], FactorGraph]

_SHARE_ON = 20_000 / 256**2


def _pixel_logits(side: int, weight: float, seed: int) -> NDArray[np.float64]:
    return np.random.default_rng(seed).normal(-2 * weight, 1, side * side)


def grid(side: int, weight: float, *, has_count: bool = True, seed: int = 0) -> Build:
    """Logits N(-2·weight, 1), and the same share of pixels on at every size."""
    logits, pairs = _pixel_logits(side, weight, seed), grid_pairs(side)

    def build() -> FactorGraph:
        g = FactorGraph()
        g.add_variables(range(logits.size), logits)
        g.add_edges(pairs, weight)
        if has_count:
            g.add_cardinality(range(logits.size), ci.exactly(round(_SHARE_ON * logits.size)))
        return g

    return build


def assignment(side: int) -> Build:
    """Logits N(0, 3²), with exactly 3 on in each row and column."""
    logits = np.random.default_rng(0).normal(0, 3, (side, side))

    def build() -> FactorGraph:
        g, ids = FactorGraph(), np.arange(logits.size).reshape(logits.shape)
        g.add_variables(ids, logits)
        for line in itertools.chain(ids, ids.T):
            g.add_cardinality(line, ci.exactly(3))
        return g

    return build


def nest(n: int) -> Build:
    """Logits N(0, 1), and a table of N(0, 1) on every range of two or more that halving gives."""
    rng, ranges = np.random.default_rng(0), [range(n)]
    for whole in ranges:  # grows as it goes
        halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
        ranges.extend(half for half in halves if len(half) > 1)
    logits, tables = rng.normal(size=n), [rng.normal(size=len(scope) + 1) for scope in ranges]

    def build() -> FactorGraph:
        g = FactorGraph()
        g.add_variables(range(n), logits)
        for scope, f in zip(ranges, tables, strict=True):
            g.add_cardinality(scope, f)
        return g

    return build


def _whole(build: Build) -> Callable[[], Inference]:
    return lambda: build().infer(method="approximate")


def _iteration_seconds(*builds: Build) -> list[float]:
    """From the difference between runs of 2 and 7 iterations."""
    graphs = [build() for build in builds]
    jobs = [
        functools.partial(g.infer, method="approximate", max_iter=n, tol=0)
        for g in graphs
        for n in (2, 7)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        times = best_times(*jobs, *jobs)
    best = np.reshape(times, (2, -1, 2)).min(axis=0)
    return list((best[:, 1] - best[:, 0]) / 5)


def _convergence(r: Inference) -> str:
    outcome = "converged" if r.converged else "not converged"
    return f"{outcome} in {r.n_iter} iterations, residual {r.residual:.0e}"


def _grids() -> list[Row]:
    weak, strong = grid(256, 0.5), grid(256, 2.0)
    r, strong_r = _whole(weak)(), _whole(strong)()
    checked_error([r.marginals_array.sum(), strong_r.marginals_array.sum()], 20_000, 1e-3)
    seconds, strong_seconds = best_times(_whole(weak), _whole(strong))
    both, edges_only = _iteration_seconds(weak, grid(256, 0.5, has_count=False))
    return [
        (
            "256 × 256 grid, weights 0.5, logits N(-1, 1), `exactly(20_000)`",
            _convergence(r),
        ),
        ("· sum of the marginals", f"{r.marginals_array.sum():,.3f}"),
        ("· time with building", duration(seconds)),
        (f"· an iteration, {both * 1e3:.1f} ms", f"{both / edges_only:.2f} × edges alone"),
        ("The same with weights 2, logits N(-4, 1)", _convergence(strong_r)),
        ("· sum of the marginals", f"{strong_r.marginals_array.sum():,.3f}"),
        ("· time with building", duration(strong_seconds)),
    ]


def _assignment_and_nest() -> list[Row]:
    matching, family = assignment(1000), nest(10_000)
    r, (iteration,) = _whole(matching)(), _iteration_seconds(matching)
    marginals = r.marginals_array.reshape(1000, 1000)
    error = 3 * checked_error([marginals.sum(axis=0), marginals.sum(axis=1)], 3, 1e-5)
    built = family()
    times = best_times(_whole(matching), _whole(family), built.infer)
    return [
        ("1,000 × 1,000 assignment, logits N(0, 3²), `exactly(3)`", _convergence(r)),
        ("· largest error of a row or column sum", f"{error:.0e}"),
        ("· an iteration", duration(iteration)),
        ("· time with building", duration(times[0])),
        ("Balanced nest, 10,000 variables, 9,999 tables", f"exact: {built.infer().exact}"),
        ("· time with building", duration(times[1])),
        ("· `infer` alone", duration(times[2])),
    ]


def _scaling() -> list[Row]:
    rows: list[Row] = []
    for name, make, sides in [
        ("Grid", lambda side: grid(side, 0.5), (256, 810)),
        ("Assignment", assignment, (316, 1000)),
        ("Assignment", assignment, (1000, 3162)),
    ]:
        jobs = [_whole(make(side)) for side in sides]
        (small, large), (less, more) = best_times(*jobs), map(peak_bytes, jobs)
        step = f"{name}, side {sides[0]:,} to {sides[1]:,}"
        rows.append((f"{step}: time, to {duration(large)}", f"{large / small:.1f} ×"))
        rows.append((f"· peak memory, to {more / 1e6:,.0f} MB", f"{more / less:.1f} ×"))
    return rows


@numba.njit  # type: ignore[untyped-decorator]
def _messages_by_row(logits: NDArray[np.float64], f: NDArray[np.float64]) -> NDArray[np.float64]:
    out = np.empty_like(logits)
    for row in range(len(logits)):
        jit.messages(logits[row], f, out[row])
    return out


def _other_work() -> list[Row]:
    logits, bound = np.random.default_rng(0).normal(0, 2, (256, 1000)), ci.at_most(100)
    f = ci.potential_table(bound, 1000)
    compiled, batched = best_times(
        lambda: _messages_by_row(logits, f), lambda: ci.Cardinality(logits, bound).messages()
    )
    rows: list[Row] = [
        ("`jit.messages` on 256 rows of 1,000", f"{compiled / batched:.2f} × `Cardinality`")
    ]
    for name, build in (
        ("256 × 256 grid", grid(256, 0.5)),
        ("100 × 100 assignment", assignment(100)),
    ):
        g = build()
        seconds = best_times(functools.partial(g.mode, method="approximate"))[0]
        grid(4, 0.5)().sample(method="approximate", rng=0)  # compiles
        start = time.perf_counter()
        g.sample(100, method="approximate", rng=0)
        rows.append((f"{name}: `mode`", duration(seconds)))
        rows.append(("· `sample(100)`, tuning included", duration(time.perf_counter() - start)))
    return rows


def loopy() -> list[str]:
    """Large grids, assignments and nests."""
    rows = [*_grids(), *_assignment_and_nest(), *_scaling(), *_other_work()]
    return [table(("Work", "Measured"), rows), machine([])]
