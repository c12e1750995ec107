"""An estimator's arguments as a trainer and its steps."""

from dataclasses import dataclass
from typing import Any

from .._linalg.arrays import Array
from .._model.units import VISIBLE_UNITS, HiddenUnits
from .._training.automatic import automatic_momentum, automatic_step
from .._training.cd import State, Step, Trainer
from .._training.penalties import LifetimeSparsity, WeightPenalty
from .._training.schedules import tabulate, value_at


@dataclass(frozen=True)
class Settings:
    """The checked arguments. A schedule is None for "auto"."""

    trainer: Trainer
    threshold: float | None
    rates: Array | None
    momenta: Array | None
    centres: bool

    @classmethod
    def of(cls, model: Any, hidden: HiddenUnits) -> "Settings":
        """Read an RBM's arguments, whose types and ranges scikit-learn has checked."""
        if isinstance(model.binarize, bool):
            raise ValueError(
                "binarize is a threshold, not a switch; pass a number such as 0.5, or None"
            )
        sparsity = None
        if model.sparsity_target is not None:
            target = None if model.sparsity_target == "auto" else float(model.sparsity_target)
            sparsity = LifetimeSparsity(target, float(model.sparsity_cost))
        is_proximal, is_masked = model.l1_step == "prox", model.mask_alpha is not None
        rates = tabulate(model.learning_rate, "learning_rate", model.n_iter)
        trainer = Trainer(
            VISIBLE_UNITS[model.visible],
            hidden,
            WeightPenalty(float(model.l1), float(model.l2), is_proximal, is_masked),
            sparsity,
            int(model.batch_size),
            int(model.gibbs_steps),
            bool(model.persistent),
        )
        return cls(
            trainer,
            None if model.binarize is None else float(model.binarize),
            rates,
            tabulate(model.momentum, "momentum", model.n_iter, below=1),
            rates is None if model.center == "auto" else bool(model.center),
        )

    def step(self, epoch: int, progress: float, state: State) -> Step:
        """The step for an epoch, with this share of its fit done."""
        momentum = value_at(self.momenta, epoch, automatic_momentum(self.trainer))
        if self.rates is None:
            n_hidden = len(state.velocity.hidden_bias)
            options = n_hidden, momentum, self.centres, progress
            return automatic_step(self.trainer, state.seen, *options)
        rate = value_at(self.rates, epoch, 0.0)
        return Step(rate, momentum, self.trainer.batch_size, centres_visible=self.centres)
