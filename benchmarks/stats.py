"""`cardinf.stats` beside statsmodels, SciPy and NumPy, on generated data."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import cardinf as ci
from benchmarks.measure import best_times, peak_bytes, timed
from benchmarks.report import format_error, machine
from cardinf.stats import conditional_logit, poisson_binomial
from rbm._experiments.runner.tables import table

_EFFECTS = np.array([0.5, -0.5, 0.25, 1.0, 0.0])
Row = tuple[str, ...]


def _study(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffled rows from a logistic model, with an intercept for each stratum."""
    r = np.random.default_rng(0)
    groups = r.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = r.normal(size=(len(groups), len(_EFFECTS)))
    return r.logistic(size=len(X)) < X @ _EFFECTS + r.normal(size=len(sizes))[groups], X, groups


def _mixed_sizes(n_rows: int) -> np.ndarray:
    """From 2 to 1,000, evenly in the logarithm."""
    sizes = np.exp(np.random.default_rng(0).uniform(np.log(2), np.log(1000), n_rows)).astype(int)
    return sizes[sizes.cumsum() <= n_rows]


def _row(work: str, own: float, other: str, theirs: float, check: str) -> Row:
    ratio = f"{theirs / own:,.{0 if theirs > 10 * own else 1}f} × faster"
    ratio = ratio if theirs > own else f"{own / theirs:.1f} × as long"
    return (
        work,
        f"{own * 1e3:,.{1 if own > 1e-3 else 3}f} ms",
        other,
        f"{theirs * 1e3:,.1f} ms",
        ratio,
        check,
    )


def _score_at_the_fit(study: tuple[np.ndarray, ...]) -> str:
    """The likelihood's gradient, from the plain chain on one stratum at a time."""
    (y, X, groups), beta, score = study, conditional_logit(*study).params, 0.0
    for rows in np.split(np.argsort(groups), np.bincount(groups).cumsum()[:-1]):
        d = ci.Cardinality(X[rows] @ beta, ci.exactly(y[rows].sum()), method="chain")
        score += (y[rows] - d.marginals()) @ X[rows]
    return f"The gradient is {format_error(np.abs(score).max())}"


def _regressions() -> Iterator[Row]:
    small, with_large = _study(np.full(2000, 5)), _study(np.r_[np.full(2000, 5), 5000])
    y, X, groups = small
    kept = (np.bincount(groups, y) % 5 > 0)[groups]  # or the peer warns

    def fit_peer() -> object:
        model = ConditionalLogit(y[kept] * 1, X[kept], groups=groups[kept])
        return model.fit(disp=False)

    fit, (peer, theirs) = conditional_logit(*small), timed(fit_peer)
    own, larger = best_times(*(partial(conditional_logit, *s) for s in (small, with_large)))
    gap, score = np.abs(fit.params - peer.params).max(), np.abs(peer.model.score(fit.params)).max()
    check = f"Estimates within {format_error(gap)}; its gradient at ours is {format_error(score)}"
    yield _row("Conditional logit, 2,000 strata of 5", own, "statsmodels", theirs, check)
    yield _row(
        "With a stratum of 5,000 added", larger, "Without it", own, _score_at_the_fit(with_large)
    )

    studies = [_study(_mixed_sizes(n_rows)) for n_rows in (10**6, 10**5)]
    jobs = [partial(conditional_logit, *study) for study in studies]
    (large, tenth), memory = best_times(*jobs), peak_bytes(jobs[0]) / peak_bytes(jobs[1])
    check = f"{_score_at_the_fit(studies[0])}; {memory:.1f} × the memory"
    yield _row("A million rows, in strata of 2 to 1,000", large, "100,000 rows", tenth, check)


def _clusters() -> Iterator[Row]:
    y, X, groups = study = _study(np.full(20_000, 5))
    clusters = groups // 10
    job = partial(conditional_logit, *study, cov_type="cluster", clusters=clusters)
    own, plain = best_times(job, partial(conditional_logit, *study))
    fit, rows = job(), np.argsort(groups).reshape(-1, 5)
    d = ci.Cardinality(X[rows] @ fit.params, ci.exactly(y[rows].sum(axis=1)), method="chain")
    scores = ((y[rows] - d.marginals())[..., None] * X[rows]).reshape(2000, -1, 5).sum(axis=1)
    errors = np.linalg.norm(scores @ conditional_logit(*study).cov_params(), axis=0)
    check = f"Errors within {format_error(np.abs(fit.bse / errors - 1).max())} of themselves"
    yield _row(
        "20,000 strata of 5, with errors by 2,000 clusters", own, "The plain fit", plain, check
    )


def _plain_recursion(p: np.ndarray, weights: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    law, top = np.zeros(weights.sum() + 1, dtype), 1
    law[0] = 1
    for chance, weight in zip(p.astype(dtype), weights, strict=True):
        successes = chance * law[:top]
        law[:top] *= 1 - chance
        law[weight : top + weight] += successes
        top += weight
    return law


def _laws() -> Iterator[Row]:
    r = np.random.default_rng(0)
    p, weights = r.uniform(0.01, 0.99, 2500), r.integers(1, 51, 2500)
    totals = np.arange(weights.sum() + 1)
    jobs = lambda: poisson_binomial(p, weights).logpmf(totals), lambda: _plain_recursion(p, weights)
    # On x86 a long double reaches down to 1e-4932.
    error = np.abs(jobs[0]() - np.log(_plain_recursion(p, weights, np.longdouble))).max()
    lost = np.mean(jobs[1]() < np.finfo(float).tiny)
    own, theirs = best_times(*jobs)
    check = f"Every log within {format_error(float(error))}; {lost:.0%} of the peer's underflow"
    yield _row("The law of 2,500 trials, weights 1 to 50", own, "A NumPy recursion", theirs, check)

    p, q = r.random(10_000), r.random(1000)
    points = np.linspace(p.sum() - 4 * math.sqrt(2000), p.sum() + 4 * math.sqrt(2000), 1000).round()
    jobs = lambda: poisson_binomial(p).cdf(points), lambda: poisson_binomial(p).ppf(q)
    (cdf, ppf), (want, theirs) = (
        best_times(*jobs),
        timed(lambda: stats.poisson_binom(p).cdf(points)),
    )
    check = f"Within {format_error(np.abs(jobs[0]() - want).max())}"
    yield _row("`cdf` at 1,000 points, 10,000 trials", cdf, "SciPy", theirs, check)
    [built] = best_times(partial(poisson_binomial(p).cdf, points))
    yield _row("The same, on a `Count` that is built", built, "SciPy", theirs, check)
    quantiles = _plain_recursion(p, np.ones(len(p), int)).cumsum().searchsorted(q)
    yield _row(
        "`ppf` at 1,000 points", ppf, "Our `cdf`", cdf, f"{np.sum(jobs[1]() != quantiles)} wrong"
    )


def _equal_trials() -> Iterator[Row]:
    p, k = np.full(10**6, 0.3), np.arange(10**6 + 1)
    jobs = lambda: poisson_binomial(p).cdf(k), lambda: stats.binom(10**6, 0.3).cdf(k)
    own, theirs = best_times(*jobs)
    check = f"Within {format_error(np.abs(jobs[0]() - jobs[1]()).max())}"
    yield _row("The whole `cdf` of a million equal trials", own, "SciPy's `binom`", theirs, check)

    is_marked, k = np.arange(20_000) < 8000, np.arange(8001)
    p, drawn = np.where(is_marked, 2 / 3, 0.5), ci.exactly(10_000)
    jobs = (
        lambda: poisson_binomial(p, is_marked, given=drawn).logpmf(k),
        lambda: stats.nchypergeom_fisher(20_000, 8000, 10_000, 2).logpmf(k),
    )
    ways = [math.comb(12_000, 10_000)]  # whole numbers, so every log is right to its rounding
    for i in range(8000):
        ways.append(ways[-1] * 2 * (8000 - i) * (10_000 - i) // ((i + 1) * (2001 + i)))
    error = np.abs(jobs[0]() - [*map(math.log, ways)] + math.log(sum(ways))).max()
    (own,), (peer, theirs) = best_times(jobs[0]), timed(jobs[1])
    lost = np.isinf(peer).mean()
    check = f"Every log within {format_error(error)}; {lost:.0%} of the peer's underflow"
    yield _row("Fisher's noncentral hypergeometric law, N = 20,000", own, "SciPy", theirs, check)


def _rank_tests() -> Iterator[Row]:
    def ours(x: np.ndarray, y: np.ndarray) -> float:
        ranks = 2 * stats.rankdata(np.r_[x, y])
        return poisson_binomial(0.5, ranks, given=ci.exactly(len(x))).cdf(ranks[: len(x)].sum())

    def peer(x: np.ndarray, y: np.ndarray) -> float:
        return stats.mannwhitneyu(x, y, alternative="less", method="exact").pvalue

    def afresh(x: np.ndarray, y: np.ndarray) -> float:
        peer(x[:1], y[:1])  # SciPy keeps the law of its last sizes
        return timed(peer, x, y)[1]

    for size in 150, 15:
        x, y = np.random.default_rng(0).normal(size=(2, size))
        [own], theirs = best_times(partial(ours, x, y)), min(afresh(x, y) for _ in range(50))
        check = f"The p-value is within {format_error(abs(ours(x, y) / peer(x, y) - 1))} of itself"
        yield _row(f"An exact rank-sum test, {size} against {size}", own, "SciPy", theirs, check)


def statistics() -> list[str]:
    """Conditional logit and the Poisson binomial beside their peers."""
    header = "Work", "Time", "Beside", "Its time", "Ratio", "Check"
    rows = [*_regressions(), *_clusters(), *_laws(), *_equal_trials(), *_rank_tests()]
    return [table(header, rows), machine(["scipy", "statsmodels"])]
