"""The protocol of Mansanet et al. (2015), which their tables share.

What the paper leaves out is taken from Hinton and Salakhutdinov (2006), whose settings it uses.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..runner.steps import validate_all
from ..runner.store import Json
from ..runner.study import Study

_COEFFICIENTS, _ALPHAS = (1e-4, 1e-3, 1e-2), (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


class Penalty(NamedTuple):
    """The arguments that tell the paper's regularisers apart."""

    l1: float = 0.0
    l2: float = 0.0
    mask_alpha: float | None = None


def regularisers(l1: float, l2: float, alpha: float) -> dict[str, Penalty]:
    """The rows of a table."""
    return {
        "None": Penalty(),
        "L2": Penalty(l2=l2),
        "L1": Penalty(l1=l1),
        "Elastic net": Penalty(l1, l2),
        "MSR": Penalty(l1, l2, alpha),
    }


def layer(study: Study, n_units: int, penalty: Penalty) -> Json:
    """One machine's settings."""
    return {
        "model": "RBM",
        "n_components": study.size(n_units, n_units // 10),
        "n_iter": study.size(50, 8),
        "batch_size": 100,
        "learning_rate": 0.1,
        "momentum": [0.5] * 5 + [0.9],
        "init_scale": 0.1,
        "init_bias": "zeros",
        "l1_step": "sign",
        **penalty._asdict(),
    }


def fine_tuning(study: Study, n_iter: int, **options: object) -> Json:
    """The paper's stop rule. Adam replaces conjugate gradients, which need far more passes."""
    rule = {"optimizer": "adam", "stopping": "cross_entropy", "n_softmax_iter": 5}
    return rule | {"n_iter": study.size(n_iter, 12)} | options


def describe(penalties: Mapping[str, Penalty]) -> Json:
    """The values that were used, as part of a result."""
    return {"penalties": {name: penalty._asdict() for name, penalty in penalties.items()}}


def choose_penalties(
    study: Study,
    published: Mapping[str, Penalty],
    network: Callable[[Penalty], Json],
    validate: Callable[[Study, Mapping[Penalty, Json]], Mapping[Penalty, float]] | None = None,
) -> dict[str, Penalty]:
    """The paper's values, or for a search the best of its grid by validation error.

    `validate` gives the errors of networks; by default those of fine-tuning, without the refit.
    """
    if not study.options.search:
        return dict(published)
    tables = list(
        itertools.starmap(regularisers, itertools.product(_COEFFICIENTS, _COEFFICIENTS, _ALPHAS))
    )
    grids = {name: [table[name] for table in tables] for name in published}
    networks = {penalty: network(penalty) for grid in grids.values() for penalty in grid}
    errors = (validate or _validate_without_refit)(study, networks)
    return {name: min(grid, key=errors.__getitem__) for name, grid in grids.items()}


def _validate_without_refit(study: Study, networks: Mapping[Penalty, Json]) -> dict[Penalty, float]:
    shortened = {
        penalty: network | {"fine_tuning": network["fine_tuning"] | {"stopping": "validation"}}
        for penalty, network in networks.items()
    }
    return validate_all(study, shortened)
