"""The state of a machine's estimator, and how `fit` and `partial_fit` advance it."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from cardinf._runtime.dispatch import repeating
from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from ..._data.dask_chunks import Chunks
from ..._data.rows import Average, Rows, Summary, fill_gaps
from ..._data.scaling import Scaling
from ..._data.tables import Schema
from ..._distributed.trainer import ParallelTrainer
from ..._io import checkpoint
from ..._io.codec import Saveable
from ..._linalg.arrays import Array, check_size
from ..._linalg.products import dense
from ..._model.machine import Machine, Parameters
from ..._model.scores import scorer
from ..._model.units import BernoulliUnits, HiddenUnits, VisibleUnits
from ..._training import diagnostics
from ..._training.cd import FILLING_SWEEPS, DivergenceError, State, Trainer
from ..._training.masks import MOST_FEATURES, Moments, Topology
from ..._training.start import add_mixtures, add_staircases
from ..._training.stopping import hold_out, stop_early
from .. import checks
from ..checks import make_generator
from ..features import FeatureMixin
from .settings import Settings

_MOST_HELD_ROWS, _MONITORED_TERMS = 2000, 64


class Learner(FeatureMixin, Saveable):
    """What `RBM` does behind its methods. The arguments are those that it declares."""

    components_: Array
    intercept_hidden_: Array
    intercept_visible_: Array
    history_: dict[str, list[float]]
    n_iter_: int
    _visible: VisibleUnits
    _hidden: HiddenUnits
    _threshold: float | None
    _query_rng: np.random.Generator  # apart from training's, so that looking changes no model
    _state: State

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def _reads_tables(self) -> bool:
        return bool(self.visible == "mixed")

    def _machine(self, dtype: Any = None) -> Machine:
        """The model as its attributes stand now, since users may edit them."""
        check_is_fitted(self)
        parts = self.components_.T, self.intercept_hidden_, self.intercept_visible_
        dtype = dtype or np.promote_types(self.components_.dtype, np.float32)
        return Machine(Parameters(*parts), self._visible, self._hidden).astype(dtype)

    def _machine_for(self, data: Rows) -> Machine:
        # A lazy result must not follow later edits of the attributes.
        dtype = np.promote_types(self.components_.dtype, data.dtype)
        return self._machine().astype(dtype, copy=isinstance(data.root, Chunks))

    def _as_input(self, data: Rows, *, is_to_train: bool = False) -> Rows:
        """Rows to take features of, as the model reads them now or will once it has trained."""
        if not is_to_train:
            units, threshold = self._visible, self._threshold
        elif (settings := self._settings(data.shape[1], data.schema)).trainer.learns_variance:
            return data.read_as(settings.threshold)
        else:
            units, threshold = settings.trainer.visible, settings.threshold
        return checks.in_range(data.read_as(threshold), units, checks.FEATURE_OVERSHOOT)

    def _hidden_units(self) -> HiddenUnits:
        return BernoulliUnits()

    def _settings(self, n_features: int, schema: Schema | None) -> Settings:
        """Sizes are checked first, since a potential's table grows with the hidden layer."""
        self._validate_params()
        cure = "lower n_components, or select features first"
        check_size("the weights", (self.n_components, n_features), cure)
        if self.n_chains != "auto":
            shape = self.n_chains, max(self.n_components, n_features)
            check_size("the chains", shape, "lower n_chains")
        if self.mask_alpha is not None and n_features > MOST_FEATURES:
            raise ValueError(
                f"masks need the correlations of all {n_features:,} features, and allow at most "
                f"{MOST_FEATURES:,}; select features first, or set mask_alpha=None"
            )
        return Settings.of(self, self._hidden_units(), schema, n_features)

    def _fit(
        self,
        data: Rows,
        X: Any,
        *,
        is_warm: bool,
        first_epoch: int = 0,
        held: Rows | None = None,
        callback: Callable[[Self], object] | None = None,
        title: str | None = None,
        warns: bool = True,
    ) -> None:
        """Train on rows. `X` names their features, and is None if a network has checked them."""
        settings = self._settings(data.shape[1], data.schema)
        if self.early_stopping and held is None:
            fraction = min(self.validation_fraction, _MOST_HELD_ROWS / data.n_weighted)
            rng = make_generator(self.random_state)
            data, held = hold_out(data, np.zeros(len(data), np.intp), fraction, rng)
        if is_warm:
            data, self._state = self._resume(settings, data, is_more=False)
        else:
            data = self._start(settings, data, X, will_train=self.n_iter != 0)
        size, n_epochs = settings.batch_size(self._state.seen), settings.n_epochs(self._state.seen)
        run = (
            Trainer.run_epoch
            if data.cluster is None
            else ParallelTrainer(data.cluster, size).run_epoch
        )
        is_stopped = False
        best: list[Any] = []

        def epochs(bar: Bar) -> Iterator[tuple[int, tuple[float]]]:
            nonlocal is_stopped
            for epoch in range(first_epoch, n_epochs):
                chance = 1 - epoch / (n_epochs - 1) if epoch else None
                with repeating((n_epochs - epoch) * -(-len(data) // size)):
                    self._run_epoch(settings, data, self._state, epoch / n_epochs, chance, run)
                bar.note, score = f"error={self.history_['reconstruction_error'][-1]:.4f}", 0.0
                if held is not None:
                    bar.note += f", validation score={(score := self._validate(held)):.2f}"
                bar.advance()
                is_stopped = callback is not None and bool(callback(self))
                yield epoch, (-score,)
                if is_stopped:
                    return

        def keep(_: int) -> None:
            if is_validated:
                best[:] = self.n_iter_, self._machine(), self._state

        is_validated, name = self.early_stopping and held is not None, title or type(self).__name__
        with Bar(
            name, max(0, n_epochs - first_epoch), unit="epoch", disable=not self.verbose
        ) as bar:
            stop_early(epochs(bar), keep, self.n_iter_no_change if is_validated else None)
        if best:
            self.n_iter_, machine, self._state = best
            self._publish(machine)
        if warns and first_epoch < n_epochs and not is_stopped:
            scaling = settings.scaling(self._state.seen)
            machine = scaling.machine(self._machine()) if scaling else self._machine()
            diagnostics.check_learning(machine, _scaled(data, scaling))

    def _partial_fit(self, data: Rows, X: Any) -> float:
        """Train on more rows. Light rows are only partly read, and that share is returned."""
        settings = self._settings(data.shape[1], data.schema)
        if self.__sklearn_is_fitted__():
            data, state = self._resume(settings, data, is_more=True)
        else:
            data, state = self._start(settings, data, X, will_train=True), self._state
        share = data.mean_weight / state.full_weight
        self._run_epoch(settings, data.thinned(share), state, 0.0, None, Trainer.run_epoch)
        return share

    @ignoring_float_errors
    def _validate(self, held: Rows) -> float:
        """A gap is filled from the same random numbers in each epoch, and has no term."""
        machine, means = self._machine(np.float64), self._state.seen.means
        estimate, rng = scorer(machine, _MONITORED_TERMS), np.random.default_rng(0)

        def score(block: Any) -> Array:
            if (filled := fill_gaps(means, block)) is block:
                return estimate(block)
            known = ~np.isnan(dense(block))
            return estimate(machine.gibbs(filled, FILLING_SWEEPS, rng, known), known)

        mean = held.read_as(self._threshold).mean_of(score)
        self.history_.setdefault("validation_score", []).append(mean)
        return mean

    @ignoring_float_errors
    def _start(self, settings: Settings, data: Rows, X: Any, *, will_train: bool) -> Rows:
        """Set the initial parameters. Checks come first, so refused data changes nothing."""
        data, trainer = data.read_as(settings.threshold), settings.trainer
        data, seen = _checked(settings, data, None)
        scaling, rng = settings.scaling(seen), make_generator(self.random_state)
        units, scaled = _standard(trainer.visible), scaling.average(seen) if scaling else seen
        bias = units.bias_for(scaled.means, scaled.n_rows)
        weights = rng.normal(0, self.init_scale, (self.n_components, len(bias))).T
        if trainer.learns_variance:
            weights[units.is_real & (seen.variances == 0)] = 0
        parameters = Parameters(
            weights,
            np.full(self.n_components, float(self.init_hidden_bias)),
            bias if self.init_bias == "log_odds" else np.zeros_like(bias),
        )
        machine = Machine(parameters, units, trainer.hidden).astype(data.dtype)
        if will_train and self.init == "auto":
            rows = _scaled(data, scaling)
            if stairs := trainer.learns_variance and add_staircases(machine, rows, rng):
                machine = stairs
            else:
                n_batches = None if trainer.persistent else seen.n_rows / settings.batch_size(seen)
                add_mixtures(machine, rows, scaled, n_batches, rng)
        topology = self._learn_topology(data, seen, scaling, machine.parameters.weights, None)
        if X is not None:
            checks.check_features(self, X, reset=True)
        machine = scaling.inverse.machine(machine) if scaling else machine
        self._reset(settings, machine, rng, data.schema)
        self._state = replace(
            self._state, seen=seen, topology=topology, full_weight=data.mean_weight
        )
        return data

    @ignoring_float_errors
    def _resume(self, settings: Settings, data: Rows, *, is_more: bool) -> tuple[Rows, State]:
        """The rows and the state to go on with. The rows join those seen, or take their place.

        A row is read once if it weighs as much as those of the heaviest piece so far.
        """
        weights, earlier = self._machine().parameters.weights, self._state
        shape = earlier.velocity.weights.shape
        if weights.shape != shape or (data.shape[1], self.n_components) != shape:
            raise ValueError(
                f"n_components is {self.n_components}, components_ has shape {weights.T.shape} and "
                f"the data has {data.shape[1]} features, but training began with {shape[::-1]}; "
                f"start again with from_parameters, or with fit and warm_start=False"
            )
        full_weight = max(data.mean_weight, earlier.full_weight * is_more)
        share, kept = data.mean_weight / full_weight, is_more * earlier.full_weight / full_weight
        data = data.read_as(settings.threshold, weights.dtype)
        data, seen = _checked(settings, data, earlier.seen.times(kept) if is_more else None, share)
        moments = earlier.topology.moments.times(kept) if is_more and earlier.topology else None
        scaling = settings.scaling(seen)
        weights = weights * scaling.spans[:, None] if scaling else weights
        topology = self._learn_topology(data.thinned(share), seen, scaling, weights, moments)
        if scaling and settings.trainer.learns_variance and np.any(self._visible.variance != 1):
            self._follow_scales(earlier.seen, scaling)
        self._adopt(settings, self._visible.variance)
        return data, replace(earlier, seen=seen, topology=topology, full_weight=full_weight)

    def _follow_scales(self, earlier: Average, now: Scaling) -> None:
        """Rescale the units whose data's scale has changed twofold, as after a tiny first piece."""
        before = Scaling.standardising(earlier, self._visible.is_real)
        is_changed = (earlier.counts > 0) & (np.abs(np.log2(now.spans / before.spans)) > 1)
        if is_changed.any():
            old, new = (
                Scaling(own.lows * is_changed, own.spans**is_changed) for own in (before, now)
            )
            self._publish(new.inverse.machine(old.machine(self._machine())))

    def _learn_topology(
        self,
        data: Rows,
        seen: Average,
        scaling: Scaling | None,
        weights: Array,
        earlier: Moments | None,
    ) -> Topology | None:
        if self.mask_alpha is None:
            return None
        if data.has_gaps:
            data = data.then(partial(fill_gaps, seen.means))
        moments, spans = Moments.of(data, seen, earlier), scaling.spans if scaling else 1.0
        return Topology.learn(moments, float(self.mask_alpha), spans, weights)

    def _reset(
        self, settings: Settings, machine: Machine, rng: np.random.Generator, schema: Schema | None
    ) -> None:
        n_units, velocity = len(machine.parameters.weights), map(np.zeros_like, machine.parameters)
        self._query_rng, self._schema = make_generator(rng), schema
        self._state = State(Parameters(*velocity), rng, Average.empty(n_units))
        self.n_features_in_, self.n_iter_ = len(schema.columns) if schema else n_units, 0
        self.history_ = {"reconstruction_error": [], "active_units": []}
        self._publish(machine)
        self._adopt(settings, machine.visible.variance)

    def _adopt(self, settings: Settings, learned_variance: Any) -> None:
        """Fix what the queries need, so that `set_params` alone changes no answer."""
        self._visible, self._hidden = settings.trainer.visible, settings.trainer.hidden
        self._threshold = settings.threshold
        if settings.trainer.learns_variance:
            self._visible = self._visible.with_variance(learned_variance * self._visible.variance)

    def _publish(self, machine: Machine) -> None:
        (weights, self.intercept_hidden_, self.intercept_visible_), self._visible, _ = machine
        self.components_ = weights.T

    @ignoring_float_errors
    def _run_epoch(
        self,
        settings: Settings,
        data: Rows,
        start: State,
        progress: float,
        mask_chance: float | None,
        run: Callable[..., dict[str, float]],
    ) -> None:
        """Train on scaled copies, and publish them unless they diverge."""
        machine, scaling = (
            self._machine().astype(data.dtype, copy=True),
            settings.scaling(start.seen),
        )
        state, earlier, trainer = start.copy(data.dtype), self._state.topology, settings.trainer
        if scaling:
            machine, state.seen = scaling.machine(machine), scaling.average(state.seen)
        if state.topology and mask_chance is not None:
            # A side stream, so that masks change a run through the penalty alone.
            rng = make_generator(copy.deepcopy(state.rng))
            state.topology = state.topology.reselect(machine.parameters.weights, mask_chance, rng)
        trainer = replace(trainer, visible=_standard(trainer.visible))
        state.variance = machine.visible.variance if trainer.learns_variance else None
        step = settings.step(trainer, state.seen, data.n_weighted, self.n_iter_, progress)
        if data.weights is not None:  # a few rows must not move the model as a whole batch would
            whole = min(step.batch_size, data.n_weighted)
            step = step._replace(rate=step.rate * min(1.0, round(data.weights.sum() / whole, 6)))

        def publish() -> None:
            trained = machine
            if state.variance is not None:
                trained = machine._replace(visible=machine.visible.with_variance(state.variance))
            trained = scaling.inverse.machine(trained) if scaling else trained
            self._publish(
                trained if trainer.learns_variance else trained._replace(visible=self._visible)
            )
            self._state = replace(state, seen=start.seen, variance=None)

        try:
            averages = run(trainer, machine.parameters, state, _scaled(data, scaling), step)
        except DivergenceError:
            raise ValueError(
                f"training diverged at learning_rate={step.rate}; lower it, the momentum or the "
                f"penalties. The model keeps the parameters of the last whole epoch"
            ) from None
        except KeyboardInterrupt:
            if machine.parameters.is_finite():
                publish()
            raise
        publish()
        self.n_iter_ += 1
        if (topology := state.topology) is not None:
            changes = np.count_nonzero(topology.index != (earlier or topology).index)
            averages["mask_changes"] = float(changes)
        for name, value in (dict.fromkeys(list(self.history_)[:2], math.nan) | averages).items():
            self.history_.setdefault(name, []).append(value)

    def _export(self) -> dict[str, Any]:
        progress = checkpoint.Progress(self.n_iter_, self.history_, self._state)
        reading = checkpoint.Reading(self._threshold, self._schema, self._query_rng)
        return checkpoint.pack(self._machine(), reading, progress)

    def _restore(self, stored: dict[str, Any]) -> None:
        machine, (self._threshold, schema, self._query_rng), progress = checkpoint.unpack(stored)
        self.n_iter_, self.history_, self._state = progress
        self._hidden, self._schema = machine.hidden, schema
        if isinstance(self._hidden, BernoulliUnits) == ("potential" in self._parameter_constraints):
            raise ValueError(f"the potential does not suit the class {type(self).__name__}")
        self.n_features_in_ = len(schema.columns if schema else machine.parameters.weights)
        self._publish(machine)


def _standard(units: VisibleUnits) -> VisibleUnits:
    return units.with_variance(np.ones(np.shape(units.variance), np.float32))


def _scaled(data: Rows, scaling: Scaling | None) -> Rows:
    return data.then(scaling) if scaling else data


def _checked(
    settings: Settings, data: Rows, earlier: Average | None, share: float = 1.0
) -> tuple[Rows, Average]:
    """The rows, marked if they have gaps, and their average together with any earlier one."""
    summary, units = data.summarise(), settings.trainer.visible
    seen = summary.average if earlier is None else earlier.join(summary.average.times(share))
    if summary.has_gaps:
        units.in_range(np.array([np.nan]))
    if (empty := np.flatnonzero(seen.counts == 0)).size:
        raise ValueError(f"feature {empty[0]} has no values to learn from; drop it")
    if settings.trainer.learns_variance:
        _check_scales(summary, seen, data.dtype)
    else:
        units.check_range(float(summary.lows.min()), float(summary.highs.max()))
        units.check_spread((summary.average.total_variance / data.shape[1]) ** 0.5)
    return replace(data, has_gaps=summary.has_gaps), seen


def _check_scales(summary: Summary, seen: Average, dtype: Any) -> None:
    """Squares of the values, and their inverses, must stay far inside the range of the floats."""
    limit, spans = float(np.finfo(dtype).max) ** 0.3, (summary.highs - summary.lows).clip(0)
    sizes = np.maximum(np.abs(seen.means), spans)
    if (bad := np.flatnonzero(~(sizes < limit) | ((spans > 0) & (spans < 1 / limit)))).size:
        raise ValueError(
            f"feature {bad[0]} runs from {summary.lows[bad[0]]:g} to {summary.highs[bad[0]]:g}, "
            f"which is too large or too fine for {np.dtype(dtype)}; standardise X"
        )
