"""The restricted Boltzmann machine as an estimator: its arguments, its training and its queries."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from .._data.dask_chunks import Chunks
from .._data.rows import Average, Rows
from .._distributed.cluster import sharded
from .._distributed.trainer import ParallelTrainer
from .._io import checkpoint
from .._io.codec import Saveable
from .._linalg.arrays import Array, Indices, blocks
from .._model.ais import LogPartition, estimate_log_partition
from .._model.likelihood import PseudoLikelihood, enumeration_cost, exact_log_partition
from .._model.machine import Machine, Parameters
from .._model.units import VISIBLE_UNITS, BernoulliUnits, HiddenUnits, Visible, VisibleUnits
from .._training.cd import DivergenceError, State
from .._training.masks import MOST_FEATURES, Topology
from .._training.schedules import Schedule
from . import checks
from .checks import Seed, check_count, check_new_rows, check_size, make_generator
from .settings import Settings

# The cost of enumeration is states × units: some seconds, and some minutes.
_MOST_AUTOMATIC_COST, _MOST_EXACT_COST = 2**30, 2**35


class FeatureMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A transformer that takes sparse input and keeps float32."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RBM(FeatureMixin, Saveable):
    """A restricted Boltzmann machine with binary hidden units.

    p(v, h) ∝ exp(hᵀWv + a·v + b·h), with -‖v - a‖² / 2 in place of a·v for Gaussian visible
    units. It is trained by contrastive divergence. Every penalty combines with every other.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    visible : {"bernoulli", "gaussian"}, default="bernoulli"
        Bernoulli units read values in [0, 1] as probabilities. Gaussian units have variance 1,
        so they need standardised data.
    binarize : float, optional
        Feed ``X > binarize``.
    learning_rate : float, list, callable or "auto", default="auto"
        The step along a minibatch's mean gradient. A list has a value for each epoch, and a
        callable is asked for epochs 0 to ``n_iter - 1``; the last value holds from then on.
        "auto" is 0.05, or 0.1 with persistent chains. For Gaussian units it is at most 0.02, and
        less in wide models.
    momentum : float, list, callable or "auto", default="auto"
        The share of each update that carries into the next, or a schedule as above. "auto" is
        0.9, or 0 with persistent chains, where momentum also lowers the "auto" rate.
    batch_size : int, default=100
        The most rows in a minibatch.
    n_iter : int, default=50
        The number of epochs.
    gibbs_steps : int, default=1
        The Gibbs sweeps for each update: the k of CD-k.
    persistent : bool, default=False
        Keep the chains running from one update to the next. With many updates and a falling
        rate, that gives better densities.
    center : bool or "auto", default="auto"
        Take each step as if the data's mean had been subtracted from the visible units. The model
        is the same, but dense data no longer kills hidden units. "auto" centres when
        `learning_rate` is "auto", so that a given rate gives the textbook update.
    l1 : float, default=0
        The weight of Σ|w| in the loss.
    l2 : float, default=1e-4
        The weight of Σw², which adds ``2 * l2 * w`` to the gradient of the loss.
    l1_step : {"prox", "sign"}, default="prox"
        Soft-threshold after each step, which gives true zeros, or add ``l1 * sign(w)`` to the
        gradient, which does not.
    mask_alpha : float in [0, 1), optional
        Give each hidden unit a mask of correlated inputs, with L2 inside it and L1 outside. An
        input's mask holds more than this share of its absolute correlations.
    sparsity_target : float, "auto" or None, default=None
        The mean activity that each hidden unit is pulled towards. "auto" is the mean over all
        units, which keeps units from dying.
    sparsity_cost : float, default=2.0
        The strength of that pull. Above about ``0.3 / learning_rate`` it overshoots.
    init_scale : float, default=0.01
        The standard deviation of the initial weights.
    init_bias : {"log_odds", "zeros"}, default="log_odds"
        The initial visible biases: those that give each feature its mean, or zero.
    init_hidden_bias : float in [-1000, 1000], default=0
        The initial bias of every hidden unit. Biases move slowly under Gaussian visible units,
        so there a start such as -4 is the way to sparse features.
    verbose : int, default=0
        Show progress bars if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initial weights, the shuffling and the samples.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights W.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases b.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases a.
    masks_ : bool ndarray of shape (n_features, n_features)
        With `mask_alpha`, a row for each input. Those of constant inputs are empty.
    mask_index_ : int ndarray of shape (n_components,)
        With `mask_alpha`, each hidden unit's row of `masks_`.
    history_ : dict of str to list of float
        One value for each epoch. "reconstruction_error" is the mean squared difference between
        the data and the end of its Gibbs chain, or with persistent chains its one-step
        reconstruction in every eighth minibatch. "active_units" is the expected number of hidden
        units on for an example. With masks, "mask_changes" counts the units that switched.
    n_iter_ : int
        The number of whole epochs so far.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    Examples
    --------
    >>> X = np.repeat(np.eye(4), 3, axis=1)
    >>> model = RBM(8, n_iter=500, random_state=0).fit(X)
    >>> model.transform(X).shape, model.log_partition().exact
    ((4, 8), True)
    >>> bool(model.log_likelihood(X).min() > model.log_likelihood(1 - X).max())
    True
    """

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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "visible": [StrOptions(set(VISIBLE_UNITS))],
        "binarize": [Interval(Real, None, None, closed="neither"), None],
        "learning_rate": [
            Interval(Real, 0, None, closed="neither"),
            StrOptions({"auto"}),
            "array-like",
            callable,
        ],
        "momentum": [
            Interval(Real, 0, 1, closed="left"),
            StrOptions({"auto"}),
            "array-like",
            callable,
        ],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "n_iter": [Interval(Integral, 0, None, closed="left")],
        "gibbs_steps": [Interval(Integral, 1, None, closed="left")],
        "persistent": ["boolean"],
        "center": ["boolean", StrOptions({"auto"})],
        "l1": [Interval(Real, 0, None, closed="left")],
        "l2": [Interval(Real, 0, None, closed="left")],
        "l1_step": [StrOptions({"prox", "sign"})],
        "mask_alpha": [Interval(Real, 0, 1, closed="left"), None],
        "sparsity_target": [Interval(Real, 0, 1, closed="neither"), StrOptions({"auto"}), None],
        "sparsity_cost": [Interval(Real, 0, None, closed="left")],
        "init_scale": [Interval(Real, 0, None, closed="left")],
        "init_bias": [StrOptions({"log_odds", "zeros"})],
        "init_hidden_bias": [Interval(Real, -1000, 1000, closed="both")],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        visible: Visible = "bernoulli",
        binarize: float | None = None,
        learning_rate: Schedule | Literal["auto"] = "auto",
        momentum: Schedule | Literal["auto"] = "auto",
        batch_size: int = 100,
        n_iter: int = 50,
        gibbs_steps: int = 1,
        persistent: bool = False,
        center: bool | Literal["auto"] = "auto",
        l1: float = 0.0,
        l2: float = 1e-4,
        l1_step: Literal["prox", "sign"] = "prox",
        mask_alpha: float | None = None,
        sparsity_target: float | Literal["auto"] | None = None,
        sparsity_cost: float = 2.0,
        init_scale: float = 0.01,
        init_bias: Literal["log_odds", "zeros"] = "log_odds",
        init_hidden_bias: float = 0.0,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.visible = visible
        self.binarize = binarize
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.gibbs_steps = gibbs_steps
        self.persistent = persistent
        self.center = center
        self.l1 = l1
        self.l2 = l2
        self.l1_step = l1_step
        self.mask_alpha = mask_alpha
        self.sparsity_target = sparsity_target
        self.sparsity_cost = sparsity_cost
        self.init_scale = init_scale
        self.init_bias = init_bias
        self.init_hidden_bias = init_hidden_bias
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        callback: Callable[[Self], object] | None = None,
        client: Any = None,
    ) -> Self:
        """Train from new random weights.

        After Ctrl-C the model keeps every step taken, the last perhaps in part. After
        divergence, which raises a ValueError, it has the parameters of the last whole epoch.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            For Bernoulli visible units, values in [0, 1] unless `binarize` is set. float32 data
            gives a float32 model. A Dask array is read one chunk at a time.
        y : None
            Ignored.
        callback : callable, optional
            Called with the model after each epoch. If it returns True, training stops.
        client : dask.distributed.Client, optional
            Train data-parallel on its workers. If they are all lost, a RuntimeError is raised, and
            the model has the parameters of the last whole epoch.

        Returns
        -------
        self
        """
        with sharded(Rows.check(X, self), client) as data:
            return self._fit(data, X, callback)

    @ignoring_float_errors
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Pass once over `X` in minibatches, carrying on from the current parameters.

        The call counts as one epoch, for the schedules and for `history_`. The first call sets
        the initial biases and the precision from its data. `X` joins the running means, and with
        masks the running correlations, and every unit then chooses its mask again.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        self
        """
        settings = self._settings()
        if not self.__sklearn_is_fitted__():
            data = self._start(settings, Rows.check(X, self), X)
            self._run_epoch(settings, data, self._state)
            return self
        data, weights = check_new_rows(self, X), self._machine().parameters.weights
        shape = self._state.velocity.weights.shape
        if weights.shape != shape or self.n_components != shape[1]:
            raise ValueError(
                f"n_components is {self.n_components} and components_ has shape {weights.T.shape}, "
                f"but training began with {shape[::-1]}; start again with fit or from_parameters"
            )
        data = data.read_as(settings.threshold, weights.dtype)
        average, earlier = self._check_data(settings, data), self._state
        topology = self._learn_topology(data, weights, earlier.topology)
        seen = earlier.seen.join(average)
        self._adopt(settings)
        self._run_epoch(settings, data, replace(earlier, seen=seen, topology=topology))
        return self

    @classmethod
    @ignoring_float_errors
    def from_parameters(
        cls,
        components: ArrayLike,
        intercept_hidden: ArrayLike,
        intercept_visible: ArrayLike,
        **params: Any,
    ) -> Self:
        """A fitted model with copies of these parameters, in float32 if `components` is.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights W.
        intercept_hidden : array-like of shape (n_components,)
            The hidden biases b.
        intercept_visible : array-like of shape (n_features,)
            The visible biases a.
        **params
            The constructor's arguments, such as `visible` or `k`.
        """
        weights = Rows.check(components, cls.__name__, "components")
        parameters = Parameters(
            weights[:].T, np.asarray(intercept_hidden), np.asarray(intercept_visible)
        ).astype(weights.dtype, copy=True)
        params.setdefault("n_components", len(weights))
        model = cls(**params)
        shapes = (model.n_components,), parameters.hidden_bias.shape, parameters.visible_bias.shape
        if shapes != (weights.shape[:1], weights.shape[:1], weights.shape[1:]):
            raise ValueError(
                f"components of shape {weights.shape} need n_components={len(weights)} and "
                f"intercepts of shapes {weights.shape[:1]} and {weights.shape[1:]}, not "
                f"{model.n_components}, {shapes[1]} and {shapes[2]}; transpose it if need be"
            )
        if not parameters.is_finite():
            raise ValueError("an intercept holds NaN or infinity; give finite values")
        model._reset(model._settings(), parameters, make_generator(model.random_state))
        return model

    @property
    def masks_(self) -> NDArray[np.bool_]:
        """With `mask_alpha`, a row for each input. Those of constant inputs are empty."""
        return self._topology.masks

    @property
    def mask_index_(self) -> Indices:
        """With `mask_alpha`, each hidden unit's row of `masks_`."""
        return self._topology.index

    def transform(self, X: Any) -> Any:
        """The hidden marginals P(h_j = 1 | v).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values outside [0, 1] are accepted here.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 for float32 data, and otherwise float64, as for every method here. For a Dask
            array, a lazy Dask array.
        """
        data = self._read(X)
        return data.lazy_map(self._machine_for(data).encode, len(self.components_))

    def inverse_transform(self, H: Any) -> Array:
        """E[v | h], for hidden states or means `H` of shape (n_samples, n_components)."""
        check_is_fitted(self)
        data = Rows.check(H, self, "H")
        if data.shape[1] != len(self.components_):
            raise ValueError(
                f"H has {data.shape[1]} columns; give one for each of the "
                f"{len(self.components_)} hidden units"
            )
        return data.map(self._machine_for(data).decode, self.components_.shape[1:])

    @ignoring_float_errors
    def gibbs(
        self, v: Any, *, n_steps: int = 1, clamp: ArrayLike | None = None, random_state: Seed = None
    ) -> Array:
        """Run a Gibbs chain from each row, and return the visible states that it reaches.

        Parameters
        ----------
        v : array-like or sparse matrix of shape (n_samples, n_features) or (n_features,)
            The start. `binarize` is skipped if all of it is 0 or 1, so a result can be fed back.
        n_steps : int, default=1
            The number of sweeps, each drawing h and then v.
        clamp : bool array of shape (n_features,) or that of `v`, optional
            Visible units to hold fixed, for in-painting.
        random_state : int, RandomState or Generator, optional
            By default the draws continue a stream that the model's own seed began.

        Returns
        -------
        ndarray of the shape of `v`
        """
        if np.ndim(v) == 1:
            row = np.reshape(np.asanyarray(v), (1, -1))
            return self.gibbs(row, n_steps=n_steps, clamp=clamp, random_state=random_state).ravel()
        data, n_steps = check_new_rows(self, v, "v"), check_count(n_steps, "n_steps", 0)
        held = None if clamp is None else checks.check_clamp(clamp, data.shape)
        if self._threshold is not None and not data.is_binary():
            data = data.read_as(self._threshold)
        machine, rng = self._machine_for(data), self._generator(random_state)
        states = np.empty(data.shape, data.dtype)
        for rows in blocks(len(data), machine.width):
            states[rows] = machine.gibbs(
                data[rows], n_steps, rng, None if held is None else held[rows]
            )
        return states

    @ignoring_float_errors
    def sample(
        self, n_samples: int = 1, *, n_steps: int = 1000, random_state: Seed = None
    ) -> Array:
        """Draw visible vectors, each from a Gibbs chain of its own.

        The chains start from the visible biases alone. Their law tends to the model's as
        `n_steps` grows, and the stronger the weights, the more slowly.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to draw.
        n_steps : int, default=1000
            The length of each chain.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the model's precision.
        """
        machine, rng = self._machine(), self._generator(random_state)
        bias, n_steps = machine.parameters.visible_bias, check_count(n_steps, "n_steps", 1)
        shape = check_count(n_samples, "n_samples", 0), len(bias)
        check_size("the sample", shape, "draw fewer at a time")
        states = np.empty(shape, bias.dtype)
        for rows in blocks(len(states), machine.width):
            start = machine.visible.sample(np.tile(bias, (len(states[rows]), 1)), rng)
            states[rows] = machine.gibbs(start, n_steps, rng)
        return states

    def free_energy(self, X: Any) -> Array:
        """F(v) for each row of `X`, where p(v) = exp(-F(v)) / Z.

        It is -a·v, or ‖v - a‖² / 2 for Gaussian units, less log Σ_h exp(h·(b + Wv) + f(Σh)).
        """
        return self._read(X).map(self._machine(np.float64).free_energy)

    def score_samples(self, X: Any, *, n_terms: int | None = 64) -> Array:
        """The log pseudo-likelihood of each row, Σ_i log p(v_i | the other visible units).

        It needs no log Z, and does not depend on the other rows. Gaussian units give densities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1 enter the free energy as they are.
        n_terms : int or None, default=64
            With more features than this, the score is an unbiased estimate from so many of them,
            which the row's own values pick. None sums them all, in O(n_features · n_components)
            exponentials a row.
        """
        n_terms = None if n_terms is None else check_count(n_terms, "n_terms", 1)
        return self._read(X).map(PseudoLikelihood(self._machine(np.float64), n_terms))

    @ignoring_float_errors
    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`; higher is better. `y` is ignored."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    @ignoring_float_errors
    def log_partition(
        self,
        *,
        method: Literal["auto", "exact", "ais"] = "auto",
        n_chains: int = 100,
        n_temperatures: int = 10_000,
        random_state: Seed = None,
    ) -> LogPartition:
        """log Z, by enumeration or by annealed importance sampling (AIS).

        Parameters
        ----------
        method : {"auto", "exact", "ais"}, default="auto"
            "exact" lists the allowed states of one layer, and refuses if their number times all
            the units exceeds 2³⁵. "auto" is exact up to 2³⁰.
        n_chains : int, default=100
            The number of AIS runs.
        n_temperatures : int, default=10_000
            The steps in each. Trust an estimate that stays put when they are doubled.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        LogPartition
            With `value`, `stderr`, `exact` and `ess`, the effective number of chains.

        Warns
        -----
        RuntimeWarning
            If fewer than 10 chains are effective, or a short search finds states that weigh more
            than the estimate. The value is then likely, or sure, to be too low.
        """
        machine = self._machine()
        if method not in ("auto", "exact", "ais"):
            raise ValueError(f'method must be "auto", "exact" or "ais", not {method!r}')
        n_chains = check_count(n_chains, "n_chains", 2)
        n_temperatures = check_count(n_temperatures, "n_temperatures", 1)
        cost = enumeration_cost(machine)
        if method == "exact" and cost > _MOST_EXACT_COST:
            raise ValueError(
                f"both layers have too many states to list, with {self.components_.shape[1]} "
                f'visible and {len(self.components_)} hidden units; use method="ais"'
            )
        if method == "exact" or (method == "auto" and cost <= _MOST_AUTOMATIC_COST):
            return LogPartition(exact_log_partition(machine.astype(np.float64)), 0.0, True, np.inf)
        check_size("the chains", (n_chains, machine.width), "lower n_chains")
        rng = self._generator(random_state)
        return estimate_log_partition(machine, n_chains, n_temperatures, rng, bool(self.verbose))

    def log_likelihood(self, X: Any, log_z: float | LogPartition | None = None) -> Array:
        """log p(v) for each row, in nats.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With Bernoulli visible units, only 0 and 1, unless `binarize` is set.
        log_z : float or result of `log_partition`, optional
            By default `log_partition()` is called, which may run AIS.
        """
        data = self._read(X)
        if self._visible.is_binary and not data.is_binary():
            raise ValueError(
                "X has values other than 0 and 1, which have no probability under Bernoulli "
                "visible units; threshold or sample X first, or set binarize="
            )
        log_z = self.log_partition() if log_z is None else log_z
        if not (isinstance(log_z, Real | LogPartition) and np.isfinite(value := float(log_z))):
            raise ValueError(f"log_z must be finite or come from log_partition(), not {log_z!r}")
        machine = self._machine(np.float64)
        return data.map(lambda block: -machine.free_energy(block) - value)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _read(self, X: Any) -> Rows:
        return check_new_rows(self, X).read_as(self._threshold)

    def _machine(self, dtype: Any = None) -> Machine:
        """The model as its attributes stand now, since users may edit them."""
        check_is_fitted(self)
        parts = self.components_.T, self.intercept_hidden_, self.intercept_visible_
        dtype = dtype or np.promote_types(self.components_.dtype, np.float32)
        return Machine(Parameters(*parts).astype(dtype), self._visible, self._hidden)

    def _machine_for(self, data: Rows) -> Machine:
        machine = self._machine(np.promote_types(self.components_.dtype, data.dtype))
        # A lazy result must not follow later edits of the attributes.
        return copy.deepcopy(machine) if isinstance(data.root, Chunks) else machine

    def _generator(self, random_state: Seed) -> np.random.Generator:
        return self._query_rng if random_state is None else make_generator(random_state)

    @property
    def _topology(self) -> Topology:
        if not hasattr(self, "_state") or self._state.topology is None:
            raise AttributeError("this model has no masks; set mask_alpha, and fit it")
        return self._state.topology

    def _hidden_units(self) -> HiddenUnits:
        return BernoulliUnits()

    def _settings(self) -> Settings:
        self._validate_params()
        check_size("the hidden layer", (self.n_components,), "lower n_components")
        return Settings.of(self, self._hidden_units())

    def _fit(self, data: Rows, X: Any, callback: Callable[[Self], object] | None) -> Self:
        """Train on rows. `X` names their features, and is None in an upper layer."""
        checks.check_callback(callback)
        settings = self._settings()
        data = self._start(settings, data, X)
        name = type(self).__name__
        parallel = None if data.cluster is None else ParallelTrainer(settings.trainer, data.cluster)
        with Bar(name, self.n_iter, unit="epoch", disable=not self.verbose) as bar:
            for epoch in range(self.n_iter):
                topology = self._state.topology
                if topology is not None and epoch > 0:
                    # A side stream, so that masks change a run through the penalty alone.
                    rng = make_generator(copy.deepcopy(self._state.rng))
                    chance = 1 - epoch / (self.n_iter - 1)
                    topology = topology.reselect(self.components_.T, chance, rng)
                self._run_epoch(settings, data, replace(self._state, topology=topology), parallel)
                bar.note = f"error={self.history_['reconstruction_error'][-1]:.4f}"
                bar.advance()
                if callback is not None and callback(self):
                    break
        return self

    @ignoring_float_errors
    def _start(self, settings: Settings, data: Rows, X: Any) -> Rows:
        """Set the initial parameters. Checks come first, so refused data changes nothing."""
        data = data.read_as(settings.threshold)
        average, rng = self._check_data(settings, data), make_generator(self.random_state)
        bias = settings.trainer.visible.bias_for(average.means, len(data))
        parameters = Parameters(
            rng.normal(0, self.init_scale, (self.n_components, len(bias))).T,
            np.full(self.n_components, float(self.init_hidden_bias)),
            bias if self.init_bias == "log_odds" else np.zeros_like(bias),
        ).astype(data.dtype)
        topology = self._learn_topology(data, parameters.weights)
        if X is not None:
            validate_data(self, X, skip_check_array=True)
        self._reset(settings, parameters, rng)
        self._state.seen, self._state.topology = average, topology
        return data

    def _check_data(self, settings: Settings, data: Rows) -> Average:
        self._check_width(data.shape[1])
        summary = data.summarise()
        deviation = (summary.average.total_variance / data.shape[1]) ** 0.5
        settings.trainer.visible.check_range(summary.lowest, summary.highest, deviation)
        return summary.average

    def _check_width(self, n_features: int) -> None:
        cure = "lower n_components, or select features first"
        check_size("the weights", (self.n_components, n_features), cure)
        if self.mask_alpha is not None and n_features > MOST_FEATURES:
            raise ValueError(
                f"masks need the correlations of all {n_features:,} features, and allow at most "
                f"{MOST_FEATURES:,}; select features first, or set mask_alpha=None"
            )

    def _learn_topology(
        self, data: Rows, weights: Array, earlier: Topology | None = None
    ) -> Topology | None:
        if self.mask_alpha is None:
            return None
        return Topology.learn(data, float(self.mask_alpha), weights, earlier)

    def _reset(self, settings: Settings, parameters: Parameters, rng: np.random.Generator) -> None:
        self._adopt(settings)
        self._query_rng = make_generator(rng)
        nothing = Average.empty(len(parameters.weights))
        self._state = State(Parameters(*map(np.zeros_like, parameters)), rng, nothing)
        self.n_features_in_, self.n_iter_ = len(parameters.weights), 0
        self.history_ = {"reconstruction_error": [], "active_units": []}
        self._publish(parameters)

    def _adopt(self, settings: Settings) -> None:
        """Fix what the queries need, so that `set_params` alone changes no answer."""
        self._visible, self._hidden = settings.trainer.visible, settings.trainer.hidden
        self._threshold = settings.threshold

    def _publish(self, parameters: Parameters) -> None:
        weights, self.intercept_hidden_, self.intercept_visible_ = parameters
        self.components_ = weights.T

    @ignoring_float_errors
    def _run_epoch(
        self, settings: Settings, data: Rows, start: State, parallel: ParallelTrainer | None = None
    ) -> None:
        """Train on copies, and publish them unless they diverge."""
        parameters = self._machine().parameters.astype(data.dtype, copy=True)
        state, earlier = start.copy(data.dtype), self._state.topology
        rate, momentum = settings.rate_and_momentum(self.n_iter_, state)
        try:
            averages = (parallel or settings.trainer).run_epoch(
                parameters, state, data, rate, momentum
            )
        except DivergenceError:
            raise ValueError(
                f"training diverged at learning_rate={rate}; lower it, the momentum or the "
                f"penalties. The model keeps the parameters of the last whole epoch"
            ) from None
        except KeyboardInterrupt:
            if parameters.is_finite():
                self._state = state
                self._publish(parameters)
            raise
        self._state, self.n_iter_ = state, self.n_iter_ + 1
        self._publish(parameters)
        if (topology := state.topology) is not None:
            changes = np.count_nonzero(topology.index != (earlier or topology).index)
            averages["mask_changes"] = float(changes)
        for name, value in averages.items():
            self.history_.setdefault(name, []).append(value)

    def _export(self) -> dict[str, Any]:
        progress = checkpoint.Progress(self.n_iter_, self.history_, self._state)
        return checkpoint.pack(self._machine(), self._threshold, self._query_rng, progress)

    def _restore(self, stored: dict[str, Any]) -> None:
        machine, self._threshold, self._query_rng, progress = checkpoint.unpack(stored)
        self.n_iter_, self.history_, self._state = progress
        parameters, self._visible, self._hidden = machine
        self.n_features_in_ = len(parameters.weights)
        self._publish(parameters)
