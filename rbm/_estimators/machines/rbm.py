"""The restricted Boltzmann machine as an estimator: its arguments, and the ways to fit it."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from cardinf._runtime.floats import ignoring_float_errors

from ..._data.rows import Rows
from ..._distributed.cluster import sharded
from ..._linalg.arrays import Array, Indices
from ..._model.machine import Machine, Parameters
from ..._model.units import Visible
from ..._training.masks import Topology
from ..._training.schedules import Schedule
from .. import checks
from ..checks import Seed, make_generator
from .queries import Queries

Auto = Literal["auto"]
_AUTO, _COUNT = StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")


class RBM(Queries):
    """A restricted Boltzmann machine with binary hidden units.

    p(v, h) ∝ exp(hᵀWv + a·v + b·h), and each Gaussian visible unit adds -v² / 2σ² to the exponent.
    It is trained by contrastive divergence. Every penalty combines with every other. Each "auto"
    chooses its own argument alone, and a value that is given is used as given.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    visible : {"bernoulli", "gaussian", "mixed", "multinomial"}, default="bernoulli"
        Bernoulli units read values in [0, 1] as probabilities, and Gaussian units measurements on
        any scale. "mixed" reads a table: text and categories are a softmax, as are neighbouring
        one-hot columns, other columns of 0 and 1 are Bernoulli, and the rest Gaussian. Multinomial
        units read word counts: a row of D words is D draws from a softmax, and the hidden biases
        count D times.
    variance : float, array-like of shape (n_features,) or "auto", default="auto"
        The variance σ² of each Gaussian unit, given the hidden ones. "auto" learns it. The rate,
        the penalties and `init_scale` then refer to standardised features, and otherwise to
        features divided by σ.
    binarize : float, optional
        Feed ``X > binarize``.
    learning_rate : float, list, callable or "auto", default="auto"
        The step along a minibatch's mean gradient. A list has a value for each epoch, and a
        callable is asked for `n_iter` epochs from 0, or for 50; the last value holds from then on.
        "auto" suits it to the units and the data, and may let it fall during a fit.
    momentum : float, list, callable or "auto", default="auto"
        The share of each update that carries into the next, or a schedule as above. "auto" is
        0.9, or 0 with persistent chains, where momentum also lowers the "auto" rate.
    batch_size : int or "auto", default="auto"
        The most rows in a minibatch. "auto" is 100, or down to 10 on small data with persistent
        chains or multinomial units.
    n_iter : int or "auto", default="auto"
        The number of epochs. "auto" is 50, or up to 200 with persistent chains on small data.
    gibbs_steps : int, default=1
        The Gibbs sweeps for each update: the k of CD-k.
    persistent : bool or "auto", default="auto"
        Keep the chains running from one update to the next, and let them jump between modes by
        tempering. This is slower, and is what gives good samples, likelihoods and imputations.
        "auto" is True for mixed units and for learned variances.
    n_chains : int or "auto", default="auto"
        The number of persistent chains. "auto" is 100, or the minibatch's rows if they are more.
    hidden_noise : float in [0, 1] or "auto", default="auto"
        Where a chain that is not persistent starts: at the hidden means for 0, and at a sample for
        1. "auto" is 1, or less on grey data.
    sample_visible : bool or "auto", default="auto"
        Whether such a chain ends in a sample of the visible units, or in their means. "auto"
        samples for nearly binary data, for mixed units and for learned variances.
    center : bool or "auto", default="auto"
        Take each step as if the data's mean had been subtracted from the visible units. The model
        is the same, but dense data no longer kills hidden units. "auto" centres both layers.
    l1 : float, default=0
        The weight of Σ|w| in the loss.
    l2 : float or "auto", default="auto"
        The weight of Σw², which adds ``2 * l2 * w`` to the gradient of the loss. "auto" is 1e-4, or
        more where the rows are few.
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
    init : {"auto", "random"}, default="auto"
        "random" starts from small random weights. "auto" adds the data's principal directions to
        them, where training would be slow to find those.
    init_scale : float, default=0.01
        The standard deviation of the random weights.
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
        The weights W. With mixed units, a column of labels has a column here for each category.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases b.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases a.
    variance_ : ndarray of shape (n_features,)
        With Gaussian or mixed units, σ². It is NaN for a column that is not Gaussian.
    categories_ : dict
        With mixed units, the categories of each column of labels, in the order of their units.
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [_COUNT],
        "visible": [StrOptions(set(get_args(Visible)))],
        "variance": [Interval(Real, 0, None, closed="neither"), _AUTO, "array-like"],
        "binarize": [Interval(Real, None, None, closed="neither"), None],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), _AUTO, "array-like", callable],
        "momentum": [Interval(Real, 0, 1, closed="left"), _AUTO, "array-like", callable],
        "batch_size": [_COUNT, _AUTO],
        "n_iter": [Interval(Integral, 0, None, closed="left"), _AUTO],
        "gibbs_steps": [_COUNT],
        "persistent": ["boolean", _AUTO],
        "n_chains": [_COUNT, _AUTO],
        "hidden_noise": [Interval(Real, 0, 1, closed="both"), _AUTO],
        "sample_visible": ["boolean", _AUTO],
        "center": ["boolean", _AUTO],
        "l1": [Interval(Real, 0, None, closed="left")],
        "l2": [Interval(Real, 0, None, closed="left"), _AUTO],
        "l1_step": [StrOptions({"prox", "sign"})],
        "mask_alpha": [Interval(Real, 0, 1, closed="left"), None],
        "sparsity_target": [Interval(Real, 0, 1, closed="neither"), _AUTO, None],
        "sparsity_cost": [Interval(Real, 0, None, closed="left")],
        "init": [StrOptions({"auto", "random"})],
        "init_scale": [Interval(Real, 0, None, closed="left")],
        "init_bias": [StrOptions({"log_odds", "zeros"})],
        "init_hidden_bias": [Interval(Real, -1000, 1000, closed="both")],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [_COUNT],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        visible: Visible = "bernoulli",
        variance: ArrayLike | Auto = "auto",
        binarize: float | None = None,
        learning_rate: Schedule | Auto = "auto",
        momentum: Schedule | Auto = "auto",
        batch_size: int | Auto = "auto",
        n_iter: int | Auto = "auto",
        gibbs_steps: int = 1,
        persistent: bool | Auto = "auto",
        n_chains: int | Auto = "auto",
        hidden_noise: float | Auto = "auto",
        sample_visible: bool | Auto = "auto",
        center: bool | Auto = "auto",
        l1: float = 0.0,
        l2: float | Auto = "auto",
        l1_step: Literal["prox", "sign"] = "prox",
        mask_alpha: float | None = None,
        sparsity_target: float | Auto | None = None,
        sparsity_cost: float = 2.0,
        init: Literal["auto", "random"] = "auto",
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
        given = locals()
        for name in RBM._parameter_constraints:
            setattr(self, name, given[name])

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
            For Bernoulli visible units, values in [0, 1] unless `binarize` is set. NaN is a missing
            value, except among word counts. float32 data gives a float32 model. A Dask array is
            read one chunk at a time. Mixed units take a pandas or polars DataFrame, or an array.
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
        held = None if X_val is None else checks.check_held_rows(self, X_val, X, data)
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
        masks the running correlations, and every unit then chooses its mask again. Weights count
        across calls: a piece that weighs less than the heaviest so far is read only in part.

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
            The constructor's arguments, such as `visible`, `variance` or `k`.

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
        settings = model._settings(weights.shape[1], None)
        machine = Machine(parameters, settings.trainer.visible, settings.trainer.hidden)
        model._reset(settings, machine, make_generator(model.random_state), None)
        return model

    @property
    def masks_(self) -> NDArray[np.bool_]:
        """With `mask_alpha`, a row for each input. Those of constant inputs are empty."""
        return self._topology.masks

    @property
    def mask_index_(self) -> Indices:
        """With `mask_alpha`, each hidden unit's row of `masks_`."""
        return self._topology.index

    @property
    def variance_(self) -> Array:
        """With Gaussian or mixed units, σ². It is NaN for a column that is not Gaussian."""
        if not hasattr(self, "_visible") or self._visible.name not in ("gaussian", "mixed"):
            raise AttributeError("only a fitted model with Gaussian or mixed units has variances")
        units = self._machine().visible
        variance = np.where(units.is_real, units.variance, np.nan)
        return variance[np.unique(self._schema.owners, True)[1]] if self._schema else variance

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """With mixed units, the categories of each column of labels, in their units' order."""
        if self._schema is None:
            raise AttributeError('only a fitted model with visible="mixed" has categories')
        return {own.name: list(own.levels) for own in self._schema.columns if own.levels}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.visible == "multinomial" and self.binarize is None
        tags.input_tags.allow_nan = self.visible != "multinomial"
        tags.input_tags.string = self._reads_tables
        if self._reads_tables:
            tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    @property
    def _topology(self) -> Topology:
        if not hasattr(self, "_state") or self._state.topology is None:
            raise AttributeError("this model has no masks; set mask_alpha, and fit it")
        return self._state.topology
