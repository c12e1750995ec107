"""An estimator's arguments as a trainer and its steps. Each "auto" is resolved here."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._data.rows import Average, refuse_masked
from ..._data.scaling import Scaling
from ..._data.tables import Schema
from ..._linalg.arrays import Array
from ..._model.units import VISIBLE_UNITS, HiddenUnits, VisibleUnits
from ..._training import automatic
from ..._training.cd import Step, Trainer
from ..._training.penalties import LifetimeSparsity, WeightPenalty
from ..._training.schedules import tabulate, value_at

_LEAST_CHAINS = 100
_VARIANCES = 1e-200, 1e200


@dataclass(frozen=True)
class Settings:
    """The checked arguments."""

    trainer: Trainer
    threshold: float | None
    given: dict[str, Any]

    @classmethod
    def of(cls, model: Any, hidden: HiddenUnits, schema: Schema | None, n_units: int) -> Self:
        """Read an RBM's arguments, whose types and ranges scikit-learn has checked."""
        if isinstance(model.binarize, bool):
            raise ValueError(
                "binarize is a threshold, not a switch; pass a number such as 0.5, or None"
            )
        if (model.visible == "mixed") != (schema is not None):
            raise ValueError(
                'visible="mixed" reads a table, so it cannot serve an upper layer or '
                "from_parameters, and a trained model cannot change to or from it; fit a new model"
            )
        if schema is not None and model.binarize is not None:
            raise ValueError('visible="mixed" takes no threshold; set binarize=None')
        units = VISIBLE_UNITS[model.visible] if schema is None else schema.units
        is_learned = isinstance(model.variance, str)
        variance = (
            np.ones(n_units) if is_learned else _variance(model.variance, units, schema, n_units)
        )
        learns_variance = is_learned and bool(np.any(units.is_real))
        sparsity = None
        if model.sparsity_target is not None:
            target = None if model.sparsity_target == "auto" else float(model.sparsity_target)
            sparsity = LifetimeSparsity(target, float(model.sparsity_cost))
        is_density = learns_variance or schema is not None
        trainer = Trainer(
            units.with_variance(variance),
            hidden,
            sparsity,
            int(model.gibbs_steps),
            bool(_or(model.persistent, is_density)),
            learns_variance,
        )
        threshold = None if model.binarize is None else float(model.binarize)
        settings = cls(trainer, threshold, model.get_params(deep=False))
        settings.schedules()
        return settings

    def schedules(self) -> tuple[Array | None, Array | None]:
        """The learning rates and the momenta, or None for "auto"."""
        given = self.given
        return (
            tabulate(given["learning_rate"], "learning_rate", given["n_iter"]),
            tabulate(given["momentum"], "momentum", given["n_iter"], below=1),
        )

    def scaling(self, seen: Average) -> Scaling | None:
        """Real units train in standard deviations: the data's, or their own if those are fixed."""
        units = self.trainer.visible
        if self.trainer.learns_variance:
            return Scaling.standardising(seen, units.is_real)
        is_standard = np.all(units.variance == 1)
        return None if is_standard else Scaling(0 * seen.means, np.sqrt(units.variance))

    def batch_size(self, seen: Average) -> int:
        """The most rows in a minibatch."""
        return int(_or(self.given["batch_size"], automatic.batch_size(self.trainer, seen)))

    def n_epochs(self, seen: Average) -> int:
        """The length of a fit."""
        n_batches = -(-int(seen.n_rows) // self.batch_size(seen))
        return int(_or(self.given["n_iter"], automatic.n_epochs(self.trainer, seen, n_batches)))

    def step(
        self, trainer: Trainer, seen: Average, n_rows: int, epoch: int, progress: float
    ) -> Step:
        """The step for an epoch over so many scaled rows, with this share of its fit done."""
        given, (rates, momenta), size = self.given, self.schedules(), self.batch_size(seen)
        penalty = WeightPenalty(
            float(given["l1"]),
            float(_or(given["l2"], automatic.l2(trainer, seen))),
            given["l1_step"] == "prox",
            given["mask_alpha"] is not None,
        )
        step = Step(
            value_at(rates, epoch, 0.0),
            value_at(momenta, epoch, automatic.momentum(trainer)),
            size,
            int(_or(given["n_chains"], max(_LEAST_CHAINS, min(size, n_rows)))),
            penalty,
            float(_or(given["hidden_noise"], automatic.hidden_noise(trainer, seen))),
            bool(_or(given["sample_visible"], automatic.samples_visible(trainer, seen))),
            centres_visible=bool(given["center"]),
            centres_hidden=given["center"] == "auto",
        )
        if rates is None:
            step = automatic.with_rates(step, trainer, seen, given["n_components"], progress)
        return step


def _or(value: Any, automatic_value: Any) -> Any:
    return automatic_value if isinstance(value, str) else value


def _variance(value: Any, units: VisibleUnits, schema: Schema | None, n_units: int) -> Array:
    """One for each unit, from a number or from one for each feature."""
    refuse_masked(value, "variance")
    values, owners = np.asarray(value), np.arange(n_units) if schema is None else schema.owners
    if values.dtype.kind in "iuf" and values.shape in ((), (owners[-1] + 1,)):
        variance = np.where(
            units.is_real, values[owners] if values.ndim else values, np.ones(n_units)
        )
        if ((variance > _VARIANCES[0]) & (variance < _VARIANCES[1])).all():
            return variance
    raise ValueError(
        f'variance must be "auto", a positive number, or one for each of {owners[-1] + 1} features'
    )
