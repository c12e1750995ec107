"""Fitting checked data, and saying what could not be estimated."""

from typing import Any, NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ...._runtime.floats import ignoring_float_errors
from ...._runtime.forks import delaying_forks
from ..data.design import Design
from ..data.inputs import Data
from .identification import orthonormal_basis
from .maximum import Maximum, listed, maximise
from .sandwich import varies_in_one_cluster
from .strata import informative_strata


class Model(NamedTuple):
    """A fit, with what went into it and what was wrong with it."""

    data: Data
    design: Design
    kept: list[int]  # the columns that were fitted
    fit: Maximum
    n_rows: int
    n_strata: int
    n_clusters: int
    problems: list[str]

    @property
    def n_dropped_strata(self) -> int:
        """How many strata lack a case, a control or weight."""
        return int(self.data.strata.max()) + 1 - self.n_strata


@ignoring_float_errors
@delaying_forks
def fit_model(data: Data, design: Design, is_robust: bool) -> Model:
    """Fit all but the collinear columns, and list the problems to warn of."""
    strata, names = informative_strata(data), design.names
    if not strata.sizes.size:
        raise ValueError(
            "no stratum has both a case and a control, and any weight, so there is nothing to "
            "estimate; check that groups gives the same label to the rows that are matched"
        )
    if (n_clusters := int(np.count_nonzero(np.bincount(strata.clusters)))) == 1 and is_robust:
        raise ValueError(
            "sandwich errors come from the spread between strata or clusters, and only one has "
            "both cases and controls; use cov_type='nonrobust'"
        )
    basis, omitted = orthonormal_basis(strata)
    problems = [_omission(names, j, others) for j, others in omitted.items()]
    kept, own = [j for j in range(len(names)) if j not in omitted], data
    if omitted:
        names, own, basis = [names[j] for j in kept], data.take(columns=kept), basis[kept]
        strata = informative_strata(own)
    fit = maximise(own, strata, basis, names, is_robust)
    if not np.isfinite(fit.params).all():
        problems.append(_separation(names, fit.params))
    if is_robust and (is_lone := varies_in_one_cluster(strata) & np.isfinite(fit.params)).any():
        fit.covariance[is_lone] = fit.covariance[:, is_lone] = np.nan
        problems.append(
            f"only one stratum or cluster tells about {listed(names, np.flatnonzero(is_lone))}, so "
            f"the sandwich error is NaN; merge rare categories, or use smaller clusters"
        )
    return Model(data, design, kept, fit, len(strata.X), len(strata.sizes), n_clusters, problems)


def _omission(names: list[Any], column: int, others: list[int]) -> str:
    cause = f"is collinear with {listed(names, others)}" if others else "is constant"
    return (
        f"column {names[column]!r} {cause} within the strata that have cases and controls, so it "
        f"gets NaN and the others are fitted without it; drop it"
    )


def _separation(names: list[Any], params: Floats) -> str:
    columns = np.flatnonzero(np.isinf(params) if np.isinf(params).any() else np.isnan(params))
    return (
        f"separation by {listed(names, columns)}: no control outranks a case of its stratum, so "
        f"the likelihood is highest at infinity, and an estimate is NaN if any value does as well; "
        f"tests and intervals come from the likelihood ratio. For finite estimates drop a column, "
        f"merge rare categories, or add data"
    )
