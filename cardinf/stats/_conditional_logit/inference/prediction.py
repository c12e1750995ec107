"""Each row's chance of being among the cases of its stratum."""

from typing import Any

import numpy as np

from ...._checks import as_real_array
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime.floats import ignoring_float_errors
from ...._runtime.forks import delaying_forks
from ..data.inputs import Arguments, Data, require_constant
from ..estimation.identification import orthonormal_basis
from ..estimation.maximum import listed
from ..estimation.model import Model
from ..estimation.strata import cut_into_blocks, informative_strata


@ignoring_float_errors
@delaying_forks
def chances(model: Model, X: Any, groups: Any, n_cases: Any, offset: Any) -> Floats:
    """Predict new strata, as the marginals under `exactly(n_cases)`."""
    fit, names, is_one_number = model.fit, model.design.names, np.ndim(n_cases) == 0
    if offset is None and model.data.offset.any():
        raise ValueError("the fit has an offset; pass offset=, with zeros to predict without one")
    by_row = None if is_one_number else n_cases
    arguments = Arguments(X=model.design.select(X), groups=groups, n_cases=by_row, offset=offset)
    matrix, strata = model.design.matrix(arguments.covariates), arguments.labels("groups")
    cases = arguments.numbers(
        "n_cases", float(as_real_array(n_cases, "n_cases")) if is_one_number else 0
    )
    _check_cases(cases, strata)
    ranking = _ranking(matrix[:, model.kept], fit.params)
    is_case, is_open = _leaders(ranking, strata, cases)
    weights = np.full(len(strata), model.data.weights.max())
    new = Data(matrix, is_case, strata, arguments.numbers("offset", 0.0), weights, strata)
    if len(model.kept) < len(names):
        _require_determined(model.data, new, names)
    new = new.take(is_open, model.kept)
    if not np.isfinite(fit.params).all():
        _require_determined(fit.tied, new, [names[j] for j in model.kept])
    used, out = informative_strata(new), is_case.astype(np.float64)
    blocks = cut_into_blocks(used, fit.beta[:, None])
    parts = [block.distribution(np.ones(1)).marginals()[block.offset > -np.inf] for block in blocks]
    out[np.flatnonzero(is_open)[used.rows]] = np.concatenate([np.empty(0), *parts])
    return out


def _check_cases(cases: Floats, strata: Integers) -> None:
    require_constant(cases, strata, "n_cases", "give each row the number of its stratum")
    sizes = np.bincount(strata)[strata]
    if (rows := np.flatnonzero(~((cases >= 0) & (cases <= sizes) & (cases % 1 == 0)))).size:
        raise ValueError(
            f"n_cases must be a whole number from 0 to a stratum's size, but is {cases[rows[0]]:g} "
            f"for row {rows[0]}, whose stratum has {sizes[rows[0]]}; pass a number for each row"
        )


def _ranking(X: Floats, params: Floats) -> Floats:
    """Columns such that a row which is higher in one, and lower in none, has infinite odds."""
    is_infinite, is_any = np.isinf(params), np.isnan(params)
    return np.hstack(
        [X[:, is_infinite] * np.sign(params[is_infinite]), X[:, is_any], -X[:, is_any]]
    )


def _leaders(ranking: Floats, strata: Integers, cases: Floats) -> tuple[Flags, Flags]:
    """Each stratum's highest rows, as many as its cases; and the rows whose side is in doubt."""
    scores, sizes = ranking.sum(axis=1), np.bincount(strata)
    order, starts = np.lexsort([-scores, strata]), sizes.cumsum() - sizes
    is_leader = np.empty(len(strata), np.bool_)
    is_leader[order] = np.arange(len(strata)) - starts[strata[order]] < cases[order]

    def lowest(values: Floats, among: Flags) -> Floats:
        return np.minimum.reduceat(np.where(among[:, None], values, np.inf)[order], starts)[strata]

    # How far a leader is above all the others, or another row below all the leaders.
    above, below = ranking + lowest(-ranking, ~is_leader), lowest(ranking, is_leader) - ranking
    margins = np.where(is_leader[:, None], above, below)
    return is_leader, np.asarray((margins < 0).any(axis=1) | (margins == 0).all(axis=1))


def _require_determined(old: Data, new: Data, names: list[Any]) -> None:
    """Refuse new rows that vary in a direction in which the fitted ones do not."""
    new = new._replace(strata=new.strata + old.strata.max(initial=0) + 1)
    both = Data._make(map(np.concatenate, zip(old, new, strict=True)))
    before, after = (orthonormal_basis(informative_strata(data))[1] for data in (old, both))
    if columns := sorted(set(before) - set(after)):
        raise ValueError(
            f"these chances depend on the coefficients of {listed(names, columns)}, which the fit "
            f"could not estimate; fit again without those columns"
        )
