"""The restricted Boltzmann machine as an estimator: its arguments, its training and its queries."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from cardinf._runtime.dispatch import repeating
from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.progress import Bar

from .._data.dask_chunks import Chunks
from .._data.rows import Average, Rows, interleaved_rows
from .._distributed.cluster import sharded
from .._distributed.trainer import ParallelTrainer
from .._io import checkpoint
from .._io.codec import Saveable
from .._linalg.arrays import Array, Indices, blocks
from .._model.ais import Annealing, LogPartition
from .._model.imputation import conditional_means
from .._model.machine import Machine, Parameters
from .._model.partition import Method, Normaliser
from .._model.scores import scorer
from .._model.units import (
    VISIBLE_UNITS,
    BernoulliUnits,
    HiddenUnits,
    MultinomialUnits,
    Visible,
    VisibleUnits,
)
from .._training import diagnostics
from .._training.automatic import add_start
from .._training.cd import DivergenceError, State, mean_length
from .._training.masks import MOST_FEATURES, Topology
from .._training.schedules import Schedule
from .._training.stopping import hold_out
from . import checks
from .checks import FEATURE_OVERSHOOT, Seed, check_count, check_new_rows, check_size, make_generator
from .features import FeatureMixin
from .settings import Settings

_MOST_HELD_ROWS, _MONITORED_TERMS = 2000, 64


class RBM(FeatureMixin, Saveable):
    """A restricted Boltzmann machine with binary hidden units.

    p(v, h) ∝ exp(hᵀWv + a·v + b·h), with -‖v - a‖² / 2 in place of a·v for Gaussian visible
    units. It is trained by contrastive divergence. Every penalty combines with every other.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    visible : {"bernoulli", "gaussian", "multinomial"}, default="bernoulli"
        Bernoulli units read values in [0, 1] as probabilities. Gaussian units have variance 1,
        so they need standardised data. Multinomial units read word counts: a row of D words is D
        draws from a softmax, and the hidden biases count D times.
    binarize : float, optional
        Feed ``X > binarize``.
    learning_rate : float, list, callable or "auto", default="auto"
        The step along a minibatch's mean gradient. A list has a value for each epoch, and a
        callable is asked for epochs 0 to ``n_iter - 1``; the last value holds from then on.
        A given rate makes the textbook update. "auto" fits the training to the data: it starts
        from the data's principal directions, chooses the step, and may cut minibatches smaller.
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
        Keep the chains running from one update to the next. This is slower, and is what gives
        good samples and likelihoods.
    center : bool or "auto", default="auto"
        Take each step as if the data's mean had been subtracted from the visible units. The model
        is the same, but dense data no longer kills hidden units. "auto" centres when
        `learning_rate` is "auto", and then the hidden units are centred too.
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
        The standard deviation of the initial weights. If they are too small to tell rows apart,
        the "auto" learning rate adds its start to them.
    init_bias : {"log_odds", "zeros"}, default="log_odds"
        The initial visible biases: those that give each feature its mean, or zero.
    init_hidden_bias : float in [-1000, 1000], default=0
        The initial bias of every hidden unit. Biases move slowly under Gaussian visible units,
        so there a start such as -4 is the way to sparse features.
    early_stopping : bool, default=False
        Stop once the `score` of held-out rows no longer rises, and keep the best epoch. The rows
        are `X_val` if `fit` is given it.
    validation_fraction : float, default=0.1
        Otherwise this share of the rows is held out, up to 2,000 of them.
    n_iter_no_change : int, default=5
        How many epochs without a better score end the training.
    warm_start : bool, default=False
        Let `fit` run `n_iter` more epochs from the current parameters.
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
        With held-out rows, "validation_score" estimates their `score`, from the same 64 terms of
        each row in every epoch.
    n_iter_ : int
        The number of whole epochs behind the parameters.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    References
    ----------
    G. Hinton, "Training products of experts by minimizing contrastive divergence", 2002.
    T. Tieleman, "Training restricted Boltzmann machines using approximations to the likelihood
    gradient", 2008. R. Salakhutdinov and G. Hinton, "Replicated softmax", 2009.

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
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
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
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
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
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        callback: Callable[[Self], object] | None = None,
        client: Any = None,
    ) -> Self:
        """Train from new weights, or under `warm_start` from the current ones.

        After Ctrl-C the model keeps every step taken, the last perhaps in part. After
        divergence, which raises a ValueError, it has the parameters of the last whole epoch.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            For Bernoulli visible units, values in [0, 1] unless `binarize` is set. float32 data
            gives a float32 model. A Dask array is read one chunk at a time.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            Each epoch draws the rows in proportion to these.
        X_val : array-like or sparse matrix of shape (n_held, n_features), optional
            Rows whose `score` is estimated after each epoch, for `history_` and `early_stopping`.
        callback : callable, optional
            Called with the model after each epoch. If it returns True, training stops.
        client : dask.distributed.Client, optional
            Train data-parallel on its workers. If they are all lost, a RuntimeError is raised, and
            the model has the parameters of the last whole epoch.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If the trained hidden units hardly depend on the data.
        """
        checks.check_callback(callback)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        data = checks.check_training_rows(self, X, sample_weight, is_warm)
        held = None if X_val is None else checks.check_held_rows(self, X_val, X, data.shape[1])
        if held is not None:
            self._as_input(held, is_to_train=True).summarise()
        with sharded(data, client) as data:
            self._fit(data, X, is_warm=is_warm, held=held, callback=callback)
        return self

    @ignoring_float_errors
    def partial_fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Pass once over `X` in minibatches, carrying on from the current parameters.

        The call counts as one epoch, for the schedules and for `history_`. The first call sets
        the initial biases and the precision from its data. `X` joins the running means, and with
        masks the running correlations, and every unit then chooses its mask again.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        is_more = self.__sklearn_is_fitted__()
        self._partial_fit(checks.check_training_rows(self, X, sample_weight, is_more), X)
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

        Returns
        -------
        RBM
            Or the subclass on which it is called.
        """
        weights = Rows.check(components, cls.__name__, "components")
        parameters = Parameters(
            weights[:].T,
            checks.check_intercept(intercept_hidden, "intercept_hidden", components, 0),
            checks.check_intercept(intercept_visible, "intercept_visible", components, -1),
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
            For Bernoulli units, values in [0, 1]. Since new rows overshoot a scaler's range, only
            those more than 10 outside it are refused here.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 for float32 data, and otherwise float64, as for every method here. For a Dask
            array, a lazy Dask array.
        """
        data = self._as_input(check_new_rows(self, X))
        return self._features(data, self._machine_for(data).encode)

    def inverse_transform(self, H: Any) -> Array:
        """E[v | h], the mean of the visible units given the hidden ones.

        For multinomial units it is the chance of each word.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            Hidden states or means, in [0, 1].

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        data = Rows.check(H, self, "H")
        if data.shape[1] != len(self.components_):
            raise ValueError(
                f"H has {data.shape[1]} columns; give one for each of the "
                f"{len(self.components_)} hidden units"
            )
        data = replace(data, prepare=checks.check_hidden_means)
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
            # A Series keeps its labels, to be compared with the features' names.
            row = v.to_frame().T if hasattr(v, "iat") else np.reshape(np.asanyarray(v), (1, -1))
            return self.gibbs(row, n_steps=n_steps, clamp=clamp, random_state=random_state).ravel()
        data, n_steps = check_new_rows(self, v, "v"), check_count(n_steps, "n_steps", 0)
        held = None if clamp is None else checks.check_clamp(clamp, v, data.shape)
        if self._threshold is not None and not data.is_binary():
            data = data.read_as(self._threshold)
        data = checks.in_range(data, self._visible)
        machine, rng = self._machine_for(data), self._generator(random_state)
        states = np.empty(data.shape, data.dtype)
        for rows in blocks(len(data), machine.width):
            states[rows] = machine.gibbs(
                data[rows], n_steps, rng, None if held is None else held[rows]
            )
        return states

    @ignoring_float_errors
    def sample(
        self,
        n_samples: int = 1,
        *,
        n_steps: int = 1000,
        n_words: int | None = None,
        random_state: Seed = None,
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
        n_words : int, optional
            For multinomial units, the length of each document; by default the mean in training.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the model's precision.

        Warns
        -----
        ConvergenceWarning
            If the draws are plainly unlike the training data. For good ones, train with
            ``persistent=True``.
        """
        machine, rng = self._sampler(n_words), self._generator(random_state)
        n_steps = check_count(n_steps, "n_steps", 1)
        return self._judge_draws(lambda n: machine.sample(n, n_steps, rng), n_samples)

    @ignoring_float_errors
    def impute(self, X: Any, *, n_steps: int = 500, random_state: Seed = None) -> Array:
        """Replace each NaN by its mean given the rest of its row.

        It is exact if the hidden layer has at most ``64 * n_steps`` allowed states, as 14 units
        have. Otherwise it is an average over a Gibbs chain for each row. Train with
        ``persistent=True``, since this needs a model of the data's density. Given 32 rows or more,
        it warns if the model guesses their known values worse than the columns' means do.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            With NaN for what is missing. The other values come back as they are. Under
            `binarize`, the mean is the chance of passing the threshold.
        n_steps : int, default=500
            The length of each chain, of which the first fifth is discarded.
        random_state : int, RandomState or Generator, optional
            As for `gibbs`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Examples
        --------
        >>> model = RBM.from_parameters([[12, 12]], [-12], [-6, -6])
        >>> model.impute([[1, np.nan], [np.nan, 0]]).round(2)
        array([[1., 1.],
               [0., 0.]])
        """
        machine, rng = self._machine(), self._generator(random_state)
        if isinstance(machine.visible, MultinomialUnits):
            raise ValueError(
                "a missing count leaves the document's length unknown, so multinomial units "
                "cannot impute it; use Bernoulli or Gaussian units"
            )
        values, n_steps = checks.check_missing(X), check_count(n_steps, "n_steps", 1)
        checks.check_features(self, X, reset=False)
        for part in blocks(*values.shape) if self._threshold is None else []:
            machine.visible.in_range(values[part][~np.isnan(values[part])])
        gapped = np.flatnonzero(np.isnan(values).any(axis=1))

        def read(rows: Array) -> Array:
            """As the visible units take them, with the gaps kept."""
            threshold = self._threshold
            return rows if threshold is None else np.where(np.isnan(rows), np.nan, rows > threshold)

        def fill(rows: Array, known: Any) -> Array:
            return conditional_means(machine, np.where(known, rows, 0.0), known, n_steps, rng)

        judged = read(values[gapped[:: 1 + len(gapped) // (4 * diagnostics.JUDGED_ROWS)]])
        for part in blocks(len(gapped), machine.width):
            known = ~np.isnan(rows := values[gapped[part]])
            values[gapped[part]] = np.where(known, rows, fill(read(rows), known))
        if len(judged) >= diagnostics.JUDGED_ROWS and self._state.seen.n_rows:
            diagnostics.check_imputation(fill, judged, self._state)
        return values

    def free_energy(self, X: Any) -> Array:
        """F(v) for each row of `X`, where p(v) = exp(-F(v)) / Z.

        It is -a·v, or ‖v - a‖² / 2 for Gaussian units, less log Σ_h exp(h·(b + Wv) + f(Σh)).
        For multinomial units b counts once for each word, and the log of the number of orders
        that the words can come in is subtracted too.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._read(X).map(self._machine(np.float64).free_energy)

    def score_samples(self, X: Any, *, n_terms: int | None = None) -> Array:
        """The log pseudo-likelihood of each row, Σ_i log p(v_i | the other visible units).

        It needs no log Z, and does not depend on the other rows. Gaussian units give densities.
        Multinomial units predict each word from the hidden means that the others give.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values between 0 and 1 enter the free energy as they are.
        n_terms : int, optional
            Estimate the sum without bias from so many terms, which the row's own values pick. That
            is quicker, and serves for a mean over many rows. By default every term is summed.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        n_terms = None if n_terms is None else check_count(n_terms, "n_terms", 1)
        return self._read(X).map(scorer(self._machine(np.float64), n_terms))

    @ignoring_float_errors
    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`; higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : None
            Ignored.

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean(dtype=np.float64))

    @ignoring_float_errors
    def log_partition(
        self,
        *,
        method: Method = "auto",
        n_chains: int = 100,
        n_temperatures: int = 10_000,
        n_words: int | None = None,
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
        n_words : int, optional
            For multinomial units, which need it: the length of the documents that Z sums over.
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
        machine = self._machine_of_length(n_words)
        return self._normaliser(method, n_chains, n_temperatures, random_state).of(machine)

    @ignoring_float_errors
    def log_likelihood(
        self,
        X: Any,
        log_z: float | LogPartition | None = None,
        *,
        method: Method | Literal["reverse_ais"] = "auto",
        n_chains: int = 100,
        n_temperatures: int = 10_000,
        random_state: Seed = None,
    ) -> Array:
        """log p(v) for each row, in nats; for multinomial units, given the row's length.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With Bernoulli visible units, only 0 and 1, unless `binarize` is set. With multinomial
            ones, whole numbers.
        log_z : float or result of `log_partition`, optional
            By default it is found by `method`, for each length of document.
        method : {"auto", "exact", "ais", "reverse_ais"}, default="auto"
            The first three are those of `log_partition`. AIS errs on the high side of the
            likelihood. "reverse_ais" runs its chains backwards from the rows of `X`, and errs on
            the low side (Burda et al. 2015), so the two bracket the truth. With more rows than
            chains, all share the mean log Z of `n_chains` of them.
        n_chains, n_temperatures, random_state
            As for `log_partition`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        data, machine = self._read(X), self._machine()
        for chunk in replace(data, prepare=None).chunks():
            machine.visible.check_states(chunk)
        if log_z is None:
            options = method, n_chains, n_temperatures, random_state
            logs = self._log_partitions(data, self._normaliser(*options, "reverse_ais"))
        elif not (isinstance(log_z, Real | LogPartition) and np.isfinite(logs := float(log_z))):
            raise ValueError(f"log_z must be finite or come from log_partition(), not {log_z!r}")
        elif method != "auto" or np.ptp(data.lengths(machine.visible)):
            raise ValueError(
                "log_z leaves nothing for a method to do, and fits documents of one length only; "
                "leave it out"
            )
        wide = replace(data, dtype=np.float64)
        result: Array = -wide.map(machine.astype(np.float64).free_energy) - logs
        return result.astype(data.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.visible == "multinomial" and self.binarize is None
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _read(self, X: Any) -> Rows:
        return checks.in_range(check_new_rows(self, X).read_as(self._threshold), self._visible)

    def _as_input(self, data: Rows, *, is_to_train: bool = False) -> Rows:
        """Rows to take features of, as the model reads them now or will once it has trained."""
        if is_to_train:
            settings = self._settings()
            units, threshold = settings.trainer.visible, settings.threshold
        else:
            units, threshold = self._visible, self._threshold
        return checks.in_range(data.read_as(threshold), units, FEATURE_OVERSHOOT)

    def _machine(self, dtype: Any = None) -> Machine:
        """The model as its attributes stand now, since users may edit them."""
        check_is_fitted(self)
        parts = self.components_.T, self.intercept_hidden_, self.intercept_visible_
        dtype = dtype or np.promote_types(self.components_.dtype, np.float32)
        return Machine(Parameters(*parts).astype(dtype), self._visible, self._hidden)

    def _machine_for(self, data: Rows) -> Machine:
        # A lazy result must not follow later edits of the attributes.
        dtype = np.promote_types(self.components_.dtype, data.dtype)
        return self._machine().astype(dtype, copy=isinstance(data.root, Chunks))

    def _generator(self, random_state: Seed) -> np.random.Generator:
        return self._query_rng if random_state is None else make_generator(random_state)

    def _machine_of_length(self, n_words: int | None) -> Machine:
        machine = self._machine()
        if (n_words is None) == isinstance(machine.visible, MultinomialUnits):
            raise ValueError(
                "multinomial visible units, and no others, have a distribution for each length of "
                "document; pass n_words for them alone"
            )
        if n_words is None:
            return machine
        return machine._replace(visible=MultinomialUnits(float(check_count(n_words, "n_words", 0))))

    def _sampler(self, n_words: int | None) -> Machine:
        """The machine to draw from, whose documents are by default as long as in training."""
        is_counts, seen = isinstance(self._machine().visible, MultinomialUnits), self._state.seen
        if is_counts and n_words is None and seen.n_rows:
            n_words = math.ceil(mean_length(self._visible, seen))
        return self._machine_of_length(n_words)

    def _judge_draws(self, draw: Callable[[int], Array], n_samples: int) -> Array:
        """So many draws of the visible units. A few more may be made, to tell if they are sound."""
        shape = check_count(n_samples, "n_samples", 0), self.n_features_in_
        check_size("the sample", shape, "draw fewer at a time")
        if not (n_samples and self.n_iter_ and self._state.seen.n_rows):
            return draw(n_samples)
        draws = draw(max(n_samples, diagnostics.JUDGED_ROWS))
        diagnostics.check_draws(draws, self._visible, self._state)
        return draws[:n_samples]

    def _normaliser(
        self, method: str, n_chains: int, n_temperatures: int, random_state: Seed, *more: str
    ) -> Normaliser:
        if method not in (methods := (*get_args(Method), *more)):
            raise ValueError(f"method must be one of {methods}, not {method!r}")
        n_chains = check_count(n_chains, "n_chains", 2)
        n_temperatures = check_count(n_temperatures, "n_temperatures", 1)
        check_size("the chains", (n_chains, max(self.components_.shape)), "lower n_chains")
        # Persistent training gives a machine the data's means. Other training may add modes.
        means, rng = self._state.seen.means, self._generator(random_state)
        is_fitted_density = self._state.chains is not None and len(means) == len(self.components_.T)
        options = n_temperatures, rng, bool(self.verbose), means if is_fitted_density else None
        return Normaliser(method, n_chains, Annealing(*options))

    def _log_partitions(self, data: Rows, normaliser: Normaliser) -> Any:
        """log Z, for all rows or for each."""
        machine, n_chains = self._machine(), normaliser.n_chains
        if normaliser.method != "reverse_ais":
            if isinstance(machine.visible, MultinomialUnits):
                return normaliser.of_lengths(machine, data.lengths(machine.visible))
            return normaliser.of(machine).value
        if len(data) <= n_chains:
            return normaliser.reversed_from(machine, data[:])
        if np.ptp(data.lengths(machine.visible)):
            raise ValueError(
                f"reverse AIS needs a chain for each of {len(data):,} documents, as their lengths "
                f"differ; raise n_chains, or pass a sample of them"
            )
        rows = np.sort(interleaved_rows(len(data), 0, n_chains))
        return normaliser.reversed_from(machine, data[rows]).mean()

    @property
    def _topology(self) -> Topology:
        if not hasattr(self, "_state") or self._state.topology is None:
            raise AttributeError("this model has no masks; set mask_alpha, and fit it")
        return self._state.topology

    def _hidden_units(self) -> HiddenUnits:
        return BernoulliUnits()

    def _settings(self, n_features: int | None = None) -> Settings:
        """Sizes are checked first, since a potential's table grows with the hidden layer."""
        self._validate_params()
        check_size("the hidden layer", (self.n_components,), "lower n_components")
        if n_features is not None:
            self._check_width(n_features)
        return Settings.of(self, self._hidden_units())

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
    ) -> None:
        """Train on rows. `X` names their features, and is None if a network has checked them."""
        settings = self._settings(data.shape[1])
        if self.early_stopping and held is None:
            data, held = self._hold_out(data)
        if is_warm:
            data, self._state = self._resume(settings, data, is_more=False)
        else:
            data = self._start(settings, data, X, will_train=self.n_iter > 0)
        parallel = None if data.cluster is None else ParallelTrainer(settings.trainer, data.cluster)
        epochs, best_score, best = range(first_epoch, self.n_iter), -math.inf, None
        name, n_batches = title or type(self).__name__, -(-len(data) // settings.trainer.batch_size)
        with Bar(name, len(epochs), unit="epoch", disable=not self.verbose) as bar:
            for epoch in epochs:
                state = self._with_new_masks(1 - epoch / (self.n_iter - 1)) if epoch else None
                with repeating((self.n_iter - epoch) * n_batches):
                    progress = epoch / self.n_iter
                    self._run_epoch(settings, data, state or self._state, progress, parallel)
                bar.note = f"error={self.history_['reconstruction_error'][-1]:.4f}"
                if held is not None:
                    bar.note += f", validation score={(score := self._validate(held)):.2f}"
                    if self.early_stopping and (best is None or score > best_score):
                        best_score, best = score, (self.n_iter_, self._machine(), self._state)
                bar.advance()
                is_stopped = callback is not None and callback(self)
                if is_stopped or (best and self.n_iter_ - best[0] >= self.n_iter_no_change):
                    break
        if best is not None:
            self.n_iter_, machine, self._state = best
            self._publish(machine.parameters)
        if epochs and not is_stopped:
            diagnostics.check_learning(self._machine(), data)

    def _partial_fit(self, data: Rows, X: Any) -> None:
        settings = self._settings(data.shape[1])
        if self.__sklearn_is_fitted__():
            data, state = self._resume(settings, data, is_more=True)
        else:
            data, state = self._start(settings, data, X, will_train=True), self._state
        self._run_epoch(settings, data, state, 0.0)

    def _hold_out(self, data: Rows) -> tuple[Rows, Rows | None]:
        fraction = min(self.validation_fraction, _MOST_HELD_ROWS / data.n_weighted)
        rng = make_generator(self.random_state)
        return hold_out(data, np.zeros(len(data), np.intp), fraction, rng)

    def _validate(self, held: Rows) -> float:
        estimate = scorer(self._machine(np.float64), _MONITORED_TERMS)
        score = held.read_as(self._threshold).mean_of(estimate)
        self.history_.setdefault("validation_score", []).append(score)
        return score

    def _with_new_masks(self, chance: float) -> State | None:
        if (topology := self._state.topology) is None:
            return None
        # A side stream, so that masks change a run through the penalty alone.
        rng = make_generator(copy.deepcopy(self._state.rng))
        return replace(self._state, topology=topology.reselect(self.components_.T, chance, rng))

    @ignoring_float_errors
    def _start(self, settings: Settings, data: Rows, X: Any, *, will_train: bool) -> Rows:
        """Set the initial parameters. Checks come first, so refused data changes nothing."""
        data, trainer = data.read_as(settings.threshold), settings.trainer
        average, rng = self._check_data(settings, data), make_generator(self.random_state)
        bias = trainer.visible.bias_for(average.means, average.n_rows)
        parameters = Parameters(
            rng.normal(0, self.init_scale, (self.n_components, len(bias))).T,
            np.full(self.n_components, float(self.init_hidden_bias)),
            bias if self.init_bias == "log_odds" else np.zeros_like(bias),
        ).astype(data.dtype)
        if will_train and settings.rates is None:
            machine = Machine(parameters, trainer.visible, trainer.hidden)
            add_start(machine, data, average, trainer, rng)
        topology = self._learn_topology(data, parameters.weights)
        if X is not None:
            checks.check_features(self, X, reset=True)
        self._reset(settings, parameters, rng)
        self._state.seen, self._state.topology = average, topology
        return data

    @ignoring_float_errors
    def _resume(self, settings: Settings, data: Rows, *, is_more: bool) -> tuple[Rows, State]:
        """The rows and the state to go on with. The rows join those seen, or take their place."""
        weights, earlier = self._machine().parameters.weights, self._state
        shape = earlier.velocity.weights.shape
        if weights.shape != shape or (data.shape[1], self.n_components) != shape:
            raise ValueError(
                f"n_components is {self.n_components}, components_ has shape {weights.T.shape} and "
                f"the data has {data.shape[1]} features, but training began with {shape[::-1]}; "
                f"start again with from_parameters, or with fit and warm_start=False"
            )
        data = data.read_as(settings.threshold, weights.dtype)
        seen = self._check_data(settings, data)
        topology = self._learn_topology(data, weights, earlier.topology if is_more else None)
        self._adopt(settings)
        seen = earlier.seen.join(seen) if is_more else seen
        return data, replace(earlier, seen=seen, topology=topology)

    def _check_data(self, settings: Settings, data: Rows) -> Average:
        summary = data.summarise()
        deviation = (summary.average.total_variance / data.shape[1]) ** 0.5
        settings.trainer.visible.check_range(summary.lowest, summary.highest)
        settings.trainer.visible.check_spread(deviation)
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
        self,
        settings: Settings,
        data: Rows,
        start: State,
        progress: float,
        parallel: ParallelTrainer | None = None,
    ) -> None:
        """Train on copies, and publish them unless they diverge."""
        parameters = self._machine().parameters.astype(data.dtype, copy=True)
        state, earlier = start.copy(data.dtype), self._state.topology
        step = settings.step(self.n_iter_, progress, state)
        try:
            averages = (parallel or settings.trainer).run_epoch(parameters, state, data, step)
        except DivergenceError:
            raise ValueError(
                f"training diverged at learning_rate={step.rate}; lower it, the momentum or the "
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
        if isinstance(self._hidden, BernoulliUnits) == ("potential" in self._parameter_constraints):
            raise ValueError(f"the potential does not suit the class {type(self).__name__}")
        self.n_features_in_ = len(parameters.weights)
        self._publish(parameters)
