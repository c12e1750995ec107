"""The time of an epoch, where it goes, and inference on the logits that training produces."""

import collections
import cProfile
import pstats
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_info, threadpool_limits

import cardinf as ci
from benchmarks.boltzmann import mnist
from benchmarks.corpora import newsgroups
from benchmarks.measure import best_times
from benchmarks.report import machine, results_table
from benchmarks.workloads import beside_expit
from rbm import MSRRBM, RBM, CaRBM
from rbm._experiments.runner.tables import table

_TIMED_EPOCHS, _TRAINED_EPOCHS = 2, 10
_N_WORDS = 5000
# The functions whose own time makes up each part of a step. NumPy's calls count for their caller.
_PARTS = {
    "Five sparse products": tuple(
        f"kernels.py:{name}"
        for name in ("multiply_strips", "combine_rows", "compress", "_transpose")
    ),
    "Two sets of marginals and a sample": ("marginals", "samples"),
    "The step, from the products": tuple(
        f"kernels.py:{name}" for name in ("compare", "weigh_means", "update_weights", "update_bias")
    ),
    "The visible units' sigmoid": ("bernoulli.py:mean",),
}


def _fits(X: Any, n_components: int, *makers: Callable) -> list[Callable]:
    options = {"batch_size": 100, "n_iter": _TIMED_EPOCHS, "random_state": 0}
    return [partial(make(n_components, **options).fit, X) for make in makers]


def _epoch_seconds(fits: list[Callable], n_threads: int) -> list[float]:
    ci.set_num_threads(n_threads)
    try:
        with threadpool_limits(n_threads):
            return [seconds / _TIMED_EPOCHS for seconds in best_times(*fits)]
    finally:
        ci.set_num_threads(1)


def _cells(seconds: list[float]) -> list[str]:
    return [f"{each / seconds[0]:.2f} × ({each:.2f} s)" for each in seconds]


def _shares(fit: Callable) -> list[float]:
    """Each part's share of a fit's time, and the rest."""
    with cProfile.Profile() as profile:
        fit()
    own = collections.Counter()
    for (path, _, name), (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
        own[f"{path}:{name}"] += seconds
    parts = [sum(own[key] for key in own if key.endswith(ends)) for ends in _PARTS.values()]
    return [seconds / sum(own.values()) for seconds in (*parts, sum(own.values()) - sum(parts))]


def _blas() -> str:
    """Which kernels BLAS chose, since much of the peer's epoch is theirs."""
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    names = {f"{lib['internal_api']} {lib.get('architecture', '')}".strip() for lib in libraries}
    return f"BLAS: {', '.join(sorted(names)) or 'unknown'}."


def epochs() -> list[str]:
    """The time of an epoch beside scikit-learn's."""
    on_digits = {
        "`CaRBM(k=50)`": partial(CaRBM, k=50),
        "`RBM`": RBM,
        "`RBM(persistent=True)`": partial(RBM, persistent=True),
        "`MSRRBM`": MSRRBM,
    }
    on_text = {"`CaRBM(k=100)`": partial(CaRBM, k=100)}
    tasks = {
        "MNIST, 784 × 500": (mnist()[0], 500, on_digits),
        "20 Newsgroups, 5,000 × 1,000": (
            (newsgroups(_N_WORDS).train > 0).astype(np.float32),
            1000,
            on_text,
        ),
    }
    tables, profiles = [], []
    for task, (X, n_components, models) in tasks.items():
        work = {"scikit-learn's `BernoulliRBM`": BernoulliRBM, **models}
        fits = _fits(X, n_components, *work.values())
        one, two = (_epoch_seconds(fits, n_threads) for n_threads in (1, 2))
        rows = list(zip(work, _cells(one), _cells(two), strict=True))
        tables.append(table((f"An epoch on {task}", "One thread", "Two threads"), rows))
        profiles.append([f"{share * one[1] / one[0]:.2f} ×" for share in _shares(fits[1])])
    parts = zip([*_PARTS, "Python, small array operations and setting up"], *profiles, strict=True)
    header = "Part of the `CaRBM`'s time on one thread", "MNIST", "20 Newsgroups"
    return [*tables, table(header, list(parts)), f"{machine(['scikit-learn'])} {_blas()}"]


def trained_logits() -> list[str]:
    """Marginals on the hidden inputs of trained CaRBMs."""
    X, results = mnist()[0], []
    for n, k in (1000, 100), (500, 50), (500, 10):
        model = CaRBM(n, k=k, n_iter=_TRAINED_EPOCHS, random_state=0).fit(X)
        logits = X[:256] @ model.components_.T + model.intercept_hidden_
        work = f"marginals, 256 × {n:,}, `at_most({k})`, spread {logits.std():.0f}"
        results += [
            beside_expit(work, logits.astype(t), ci.at_most(k)) for t in (np.float32, float)
        ]
    return [results_table(results)]
