"""How often a default estimate keeps its promise, on models whose exact answers are known."""

import contextlib
import math
import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.graphs import families, uai
from benchmarks.graphs.races import Row, duration, unplanned
from benchmarks.report import machine
from cardinf._kernels.numerics.arrays import Floats
from cardinf.graph import ConvergenceWarning, FactorGraph, IntractableError
from cardinf.graph._choice import hard, stages, whole
from cardinf.graph._wide.estimate import importance
from rbm._experiments.runner.tables import table

_SEEDS = range(100, 130)  # the check was set on others
_ATOL, _SMALL_BUCKET, _UAI_BUCKET = 0.05, 2**6, 2**14


class Trial(NamedTuple):
    """The errors are NaN where the answer was refused."""

    error: float
    log_z_error: float
    covered: float  # the share of the uncertain probabilities within two standard errors
    log_z_covered: float
    seconds: float
    propagation_error: float


@contextlib.contextmanager
def as_if_wide(bucket: int) -> Iterator[None]:
    """No contraction, and buckets too small to stand in for one."""

    def too_wide(component: hard.Component, _: object) -> list[stages.Stage]:
        return [stages.Stage(None, "", component.subgraph.variables)]

    with (
        mock.patch.object(whole, "_ENOUGH", ()),
        mock.patch.object(hard, "stages_for", too_wide),
        mock.patch.object(importance, "_LARGEST_BUCKET", bucket),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        yield


def _trial(g: FactorGraph, evidence: dict[int, int], bucket: int) -> Trial:
    exact = g.infer(evidence, method="exact")
    want, trial = exact.probabilities, Trial(*[math.nan] * 6)
    with as_if_wide(bucket), contextlib.suppress(IntractableError):
        rough = g.infer(evidence, method="approximate").probabilities
        trial, start = (
            trial._replace(propagation_error=abs(rough - want).max()),
            time.process_time(),
        )
        r = unplanned(g).infer(evidence)
        errors, is_open = abs(r.probabilities - want), abs(want - 0.5) < 0.49
        covered = np.mean((errors <= 2 * r.stderr + 1e-9)[is_open]) if is_open.any() else math.nan
        trial = trial._replace(
            error=errors.max(), covered=covered, seconds=time.process_time() - start
        )
        error = abs(r.log_partition - exact.log_partition)
        trial = trial._replace(
            log_z_error=error, log_z_covered=error <= 2 * r.log_partition_stderr + 1e-6
        )
    return trial


def _row(name: str, trials: list[Trial]) -> Row:
    columns: Floats = np.array(trials, float).T
    error, log_z_error, covered, log_z_covered, seconds, of_propagation = columns
    n_refused = np.isnan(error).sum()
    row = (
        name,
        f"{len(trials)}",
        f"{n_refused}; {np.isnan(log_z_error).sum() - n_refused}",
        f"{np.sum((error > _ATOL) | (log_z_error > 4 * _ATOL))}",
        f"{np.nanmax(error):.3f}; {np.nanmax(log_z_error):.3f}",
        f"{np.nanmean(covered):.0%}; {np.nanmean(log_z_covered):.0%}",
        duration(float(np.nanmedian(seconds))),
        f"{np.sum(of_propagation > _ATOL)}",
    )
    print(*row, flush=True)
    return row


def estimates() -> list[str]:
    """Default estimates against exact answers."""
    models = [*map(uai.published, uai.NAMES)]
    rows, everything = [], []
    for family in *families.HELD_OUT, *families.TUNED:
        trials = [_trial(family(np.random.default_rng(seed)), {}, _SMALL_BUCKET) for seed in _SEEDS]
        name = family.__name__.replace("_", " ").capitalize()
        rows.append(_row(name + " *" * (family in families.TUNED), trials))
        everything += trials
    trials = [_trial(model.graph, model.evidence, _UAI_BUCKET) for model in models]
    rows += [_row("UAI 2014", trials), _row("All", everything + trials)]
    header = "Family", "Models", "Refused", "Outside the tolerance", "Largest error"
    return [
        table((*header, "Within 2 standard errors", "Median time", "Propagation outside"), rows),
        machine([]),
    ]
