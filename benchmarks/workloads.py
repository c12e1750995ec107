"""What is timed. Logits are generated, N(0, 2²), and each call builds a new distribution."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, gammaln
from scipy.stats import poisson_binom

import cardinf as ci
from benchmarks.inputs import require
from benchmarks.measure import Job, best_times, peak_bytes, run_watching_fallbacks

_N, _K = 1000, 100


@dataclass(frozen=True)
class Result:
    """One figure of cardinf's."""

    work: str
    value: float
    unit: str
    time: str = ""
    error: float | None = None


@dataclass(frozen=True)
class Contender:
    """One library's time and error on a shared task."""

    name: str
    seconds: float
    error: float | None


def _logits(*shape: int, dtype: type = np.float64, spread: float = 2.0) -> np.ndarray:
    return np.random.default_rng(0).normal(0, spread, shape).astype(dtype)


def _query(name: str, x: np.ndarray, potential: object, *args: object, method: str = "auto") -> Job:
    return lambda: getattr(ci.Cardinality(x, potential, method=method), name)(*args)


def _reference(name: str, x: np.ndarray, potential: object, *args: object) -> np.ndarray:
    return _query(name, x.astype(np.float64), potential, *args, method="chain")()


def _error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest error, relative where the value exceeds 1."""
    return float(np.max(np.abs(got - want) / np.maximum(1, np.abs(want))))


def _check(work: str, job: Job, error_of: Callable[[np.ndarray], float], x: np.ndarray) -> float:
    """The job's error. A wrong answer stops the run, and so does a fallback."""
    answer, fell_back = run_watching_fallbacks(job)
    if not (error := error_of(answer)) <= (1e-5 if x.dtype == np.float32 else 1e-10):
        raise AssertionError(f"{work}: the answer is off by {error}")
    if fell_back:
        raise AssertionError(f"{work}: {fell_back:.1%} of the rows fell back to the chain")
    return error


def _ratio(
    work: str,
    job: Job,
    baseline: tuple[str, Job],
    error_of: Callable[[np.ndarray], float],
    x: np.ndarray,
) -> Result:
    error = _check(work, job, error_of, x)
    own, other = best_times(job, baseline[1])
    time = f"{own / x.size * 1e9:,.1f} ns a unit"
    return Result(f"{work}, {x.dtype}", own / other, f"× {baseline[0]}", time, error)


def beside_expit(work: str, x: np.ndarray, potential: object, name: str = "marginals") -> Result:
    """A query's time beside that of a sigmoid on the same logits."""
    error_of = partial(_error, want=_reference(name, x, potential))
    return _ratio(work, _query(name, x, potential), ("expit", lambda: expit(x)), error_of, x)


def _sample_error(x: np.ndarray, bound: ci.Bounds, draws: np.ndarray) -> float:
    """0 if the draws keep the bound and their logits sum to what the marginals predict."""
    d, counts = ci.Cardinality(x.astype(np.float64), bound), draws.sum(axis=-1)
    deviation = np.sum((draws - d.marginals()) * x)
    spread = np.sqrt(np.sum(x * d.marginals_vjp(x)))
    is_allowed = bound.low <= counts.min() and counts.max() <= bound.high
    return float(not is_allowed or abs(deviation) > 5 * spread)


def _sampling(x: np.ndarray, bound: ci.Bounds) -> Result:
    rng, error_of = np.random.default_rng(0), partial(_sample_error, x, bound)
    baseline = "Bernoulli draws", lambda: rng.random(x.shape) < expit(x)
    work = f"a sample, {len(x):,} × {x.shape[1]:,}, `{bound}`"
    return _ratio(work, lambda: ci.Cardinality(x, bound).sample(rng=rng), baseline, error_of, x)


def batches() -> Iterator[Result]:
    """Long and short rows under a bound."""
    for n_rows, n, k in (256, _N, _K), (100_000, 16, 2):
        for dtype in np.float32, np.float64:
            x, bound = _logits(n_rows, n, dtype=dtype), ci.at_most(k)
            yield beside_expit(f"marginals, {n_rows:,} × {n:,}, `{bound}`", x, bound)


def samples() -> Iterator[Result]:
    """One draw of each row, for short rows and for one very long one."""
    for n in 100, 1_000_000:
        yield _sampling(_logits(max(1, 256_000 // n), n, dtype=np.float32), ci.exactly(n // 2))


def two_threads() -> Iterator[Result]:
    """What a second thread gains."""
    for dtype in np.float32, np.float64:
        x = _logits(4096, _N, dtype=dtype)
        job = _query("marginals", x, ci.at_most(_K))

        def on_two(job: Job = job) -> np.ndarray:
            ci.set_num_threads(2)
            return job()

        def on_one(job: Job = job) -> np.ndarray:
            ci.set_num_threads(1)
            return job()

        if _error(on_two(), on_one()):
            raise AssertionError("the marginals depend on the number of threads")
        with ThreadPoolExecutor(1) as helper:
            sigmoids = partial(_expit_in_halves, x, np.empty_like(x))
            times = best_times(on_two, on_one, partial(sigmoids, helper), sigmoids)
        for name, two, one in ("marginals", *times[:2]), ("`expit`", *times[2:]):
            work, time = f"{name}, 4,096 × 1,000, two threads, {x.dtype}", f"{two * 1e3:.1f} ms"
            yield Result(work, one / two, "× as fast as one", time)


def _expit_in_halves(
    x: np.ndarray, out: np.ndarray, helper: ThreadPoolExecutor | None = None
) -> None:
    first, second = (
        partial(expit, x[half], out[half])
        for half in (slice(len(x) // 2), slice(len(x) // 2, None))
    )
    waiting = helper.submit(first) if helper else first()
    second()
    if helper:
        waiting.result()


def tables() -> Iterator[Result]:
    """Tables on 16 rows of 1,000."""
    c = np.arange(_N + 1.0)
    for name, table in [
        ("rough f ~ N(0, 10²)", np.random.default_rng(1).normal(0, 10, _N + 1)),
        ("parity", np.where(c % 2, -np.inf, 0.0)),
        ("double well at 300 and 700", -(((c - 300) * (c - 700)) ** 2) / 1e6),
        ("f = -log C(n, c)", gammaln(c + 1) + gammaln(_N + 1 - c) - gammaln(_N + 1)),
    ]:
        yield beside_expit(f"marginals, 16 × 1,000, {name}", _logits(16, _N), table)


def concave_table() -> Iterator[Result]:
    """A soft bound."""
    x, table = _logits(1024, 150, dtype=np.float32), -0.1 * (np.arange(151.0) - 20) ** 2
    yield beside_expit("marginals, 1,024 × 150, f = -0.1·(c - 20)²", x, table)


def long_row() -> Iterator[Result]:
    """A million units, where the chain is too slow to check against."""
    x, k = _logits(1_000_000), 300_000
    job, work = (
        _query("marginals", x, ci.exactly(k)),
        "marginals, 1 × 1,000,000, `exactly(300_000)`",
    )

    def error_of(marginals: np.ndarray) -> float:
        """Against the recursion μ_j(k) = (1 - μ_j(k - 1))·exp(x_j)·Z(k - 1)/Z(k)."""
        odds = (1 - _query("marginals", x, ci.exactly(k - 1))()) * np.exp(x)
        return _error(marginals, odds * (k / odds.sum()))

    yield _ratio(work, job, ("expit", lambda: expit(x)), error_of, x)
    yield Result("its peak memory, the result included", peak_bytes(job) / 1e6, "MB")


def count_distribution() -> Iterator[Result]:
    """Every count of many short rows."""
    x = _logits(8192, 24, dtype=np.float32)
    yield beside_expit("`count_log_pmf`, 8,192 × 24", x, None, "count_log_pmf")


def overheads() -> Iterator[Result]:
    """The cost of a call."""
    x, bound, work = _logits(20), ci.at_most(5), "marginals, one row of 20"
    job = _query("marginals", x, bound)
    error = _check(work, job, partial(_error, want=_reference("marginals", x, bound)), x)
    yield Result(work, best_times(job)[0] * 1e6, "µs", "", error)


def wide_logits() -> Iterator[Result]:
    """Logits that are more spread out than those of the map."""
    x, bound = _logits(256, _N, spread=50), ci.at_most(_K)
    yield beside_expit(f"marginals, 256 × 1,000, `{bound}`, logits N(0, 50²)", x, bound)


def _race(jobs: dict[str, Job], error_of: Callable[[np.ndarray], float]) -> list[Contender]:
    return [
        Contender(name, seconds, None if "no potential" in name else error_of(job()))
        for (name, job), seconds in zip(jobs.items(), best_times(*jobs.values()), strict=True)
    ]


def numpy_sigmoid(x: np.ndarray) -> np.ndarray:
    """In place, since temporaries would cost page faults."""
    out = np.negative(x)
    np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def marginals_race() -> list[Contender]:
    """Marginals of 64 rows of 1,000 under `exactly(100)`."""
    x, bound, cps = _logits(64, _N), ci.exactly(_K), require("cps_sampling.design")

    if _error(numpy_sigmoid(x), expit(x)) > 1e-15:
        raise AssertionError("the two sigmoids differ")
    jobs = {
        "NumPy sigmoid (no potential)": partial(numpy_sigmoid, x),
        "scipy.special.expit (no potential)": lambda: expit(x),
        "cardinf": _query("marginals", x, bound),
        'cardinf, method="chain"': _query("marginals", x, bound, method="chain"),
        "cps-sampling": lambda: np.array(
            [cps.inclusion_from_matrix(cps.draw_matrix(p, _K)) for p in expit(x)]
        ),
    }
    return _race(jobs, partial(_error, want=_reference("marginals", x, bound)))


def counts_race() -> list[Contender]:
    """The log-probability of every count of 10,000 units."""
    x = _logits(10_000)
    p, peer = expit(x), require("fast_poibin")

    def fast_poibin() -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(peer.PoiBin(p).pmf)

    jobs = {
        "fast-poibin": fast_poibin,
        "cardinf": _query("count_log_pmf", x, None),
        'cardinf, method="chain"': _query("count_log_pmf", x, None, method="chain"),
        "scipy.stats.poisson_binom": lambda: poisson_binom.logpmf(np.arange(x.size + 1), p),
    }
    want = _reference("count_log_pmf", x, None)
    return _race(jobs, lambda got: float(np.mean(~np.isclose(got, want, rtol=1e-6, atol=0))))
