"""The estimators: each is a choice of units and penalties for the one training loop."""

from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from .batches import Rows
from .parameters import Parameters
from .penalties import LifetimeSparsity, Penalty, WeightDecay
from .training import Trainer
from .units import Array, BernoulliUnits, CardinalityUnits

_AUTO_LEARNING_RATE = 0.05
# Scalers overshoot [0, 1] by a rounding error.
_RANGE_SLACK = 1e-6


class CaRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A restricted Boltzmann machine whose hidden units compete (Swersky et al. 2012).

    p(v, h) ∝ exp(hᵀWv + a·v + b·h + f(Σh)), where by default f allows at most k hidden units on.
    It is trained by contrastive divergence, with exact hidden marginals and samples.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    k : int, optional
        The most hidden units on at once; by default ``max(1, n_components // 10)``.
    potential : cardinf potential, optional
        Any unbatched potential, in place of `k`.
    binarize : float, optional
        Feed ``X > binarize``. Without it, `fit` needs values in [0, 1], read as probabilities.
    learning_rate : float or "auto", default="auto"
        The step along a minibatch's mean gradient; "auto" is 0.05.
    momentum : float, default=0.9
        The share of each update that carries into the next.
    batch_size : int, default=100
        The most rows in a minibatch.
    n_iter : int, default=50
        The number of epochs.
    gibbs_steps : int, default=1
        The k of CD-k.
    l2 : float, default=1e-4
        Adds ``2 * l2 * w`` to the gradient of the loss.
    sparsity_target : float, "auto" or None, default="auto"
        The mean activity that each hidden unit is pulled towards. "auto" is the mean over all
        units, which keeps units from dying; None turns the pull off.
    sparsity_cost : float, default=2.0
        The strength of that pull. Above about ``0.3 / learning_rate`` it overshoots.
    init_scale : float, default=0.01
        The standard deviation of the initial weights.
    init_bias : {"log_odds", "zeros"}, default="log_odds"
        The initial visible biases: the log-odds of each feature's mean, or zero.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the shuffling and the samples.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights W.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases b.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases a.
    history_ : dict of str to list of float
        One value for each epoch. "reconstruction_error" is the mean squared difference between
        the data and the end of its Gibbs chain; "active_units" is the expected number of hidden
        units on for an example.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    Examples
    --------
    >>> X = np.repeat(np.eye(4), 3, axis=1)
    >>> features = CaRBM(8, k=2, random_state=0).fit_transform(X)
    >>> features.shape, bool(features.sum(axis=1).max() <= 2)
    ((4, 8), True)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "k": [Interval(Integral, 1, None, closed="left"), None],
        "potential": "no_validation",
        "binarize": [Interval(Real, None, None, closed="neither"), None],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "momentum": [Interval(Real, 0, 1, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "n_iter": [Interval(Integral, 0, None, closed="left")],
        "gibbs_steps": [Interval(Integral, 1, None, closed="left")],
        "l2": [Interval(Real, 0, None, closed="left")],
        "sparsity_target": [Interval(Real, 0, 1, closed="neither"), StrOptions({"auto"}), None],
        "sparsity_cost": [Interval(Real, 0, None, closed="left")],
        "init_scale": [Interval(Real, 0, None, closed="left")],
        "init_bias": [StrOptions({"log_odds", "zeros"})],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        k: int | None = None,
        potential: Any = None,
        binarize: float | None = None,
        learning_rate: float | Literal["auto"] = "auto",
        momentum: float = 0.9,
        batch_size: int = 100,
        n_iter: int = 50,
        gibbs_steps: int = 1,
        l2: float = 1e-4,
        sparsity_target: float | Literal["auto"] | None = "auto",
        sparsity_cost: float = 2.0,
        init_scale: float = 0.01,
        init_bias: Literal["log_odds", "zeros"] = "log_odds",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.k = k
        self.potential = potential
        self.binarize = binarize
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.gibbs_steps = gibbs_steps
        self.l2 = l2
        self.sparsity_target = sparsity_target
        self.sparsity_cost = sparsity_cost
        self.init_scale = init_scale
        self.init_bias = init_bias
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from new random weights.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values in [0, 1], unless `binarize` is set. float32 data gives a float32 model.
        y : ignored

        Returns
        -------
        self
        """
        self._validate_params()
        if isinstance(self.binarize, bool):
            raise ValueError(
                "binarize is a threshold, not a switch; pass a number such as 0.5, or None"
            )
        hidden = CardinalityUnits.create(self.n_components, self.k, self.potential)
        # All checks come first, so that refused data leaves a fitted model as it was.
        data = Rows(
            check_array(X, accept_sparse="csr", estimator=self, input_name="X"), self.binarize
        )
        trainer = self._make_trainer(data, hidden)
        validate_data(self, X, skip_check_array=True)
        self._hidden, self._threshold = hidden, self.binarize
        self.components_, self.intercept_hidden_, self.intercept_visible_ = trainer.parameters
        self.history_: dict[str, list[float]] = {"reconstruction_error": [], "active_units": []}
        with tqdm(
            range(self.n_iter), type(self).__name__, unit="epoch", disable=not self.verbose
        ) as epochs:
            for _ in epochs:
                averages = trainer.run_epoch(data)
                self.components_, self.intercept_hidden_, self.intercept_visible_ = (
                    trainer.parameters
                )
                for name, value in averages.items():
                    self.history_[name].append(value)
                epochs.set_postfix(error=f"{averages['reconstruction_error']:.4f}", refresh=False)
        return self

    def transform(self, X: Any) -> Array:
        """The hidden marginals P(h_j = 1 | v).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Values outside [0, 1] are accepted here.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 for float32 data, and otherwise float64.
        """
        check_is_fitted(self)
        data = Rows(validate_data(self, X, accept_sparse="csr", reset=False), self._threshold)
        parameters = Parameters(self.components_, self.intercept_hidden_, self.intercept_visible_)
        features = np.empty((len(data), len(self.components_)), data.dtype)
        for rows, chunk in data.chunks():
            features[rows] = self._hidden.mean(parameters.hidden_input(chunk))
        return features

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _make_trainer(self, data: Rows, hidden: CardinalityUnits) -> Trainer:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31, size=4))
        penalties: list[Penalty] = [WeightDecay(float(self.l2))] if self.l2 else []
        if self.sparsity_target is not None:
            target = None if self.sparsity_target == "auto" else float(self.sparsity_target)
            penalties.append(LifetimeSparsity(target, float(self.sparsity_cost)))
        return Trainer(
            self._initial_parameters(data, rng),
            BernoulliUnits(),
            hidden,
            penalties,
            learning_rate=_AUTO_LEARNING_RATE
            if self.learning_rate == "auto"
            else float(self.learning_rate),
            momentum=float(self.momentum),
            batch_size=self.batch_size,
            gibbs_steps=self.gibbs_steps,
            rng=rng,
        )

    def _initial_parameters(self, data: Rows, rng: np.random.Generator) -> Parameters:
        # One imagined example of each value keeps a constant feature's bias finite.
        log_odds = logit((_sum_probabilities(data) + 1) / (len(data) + 2))
        return Parameters(
            rng.normal(0, self.init_scale, (self.n_components, log_odds.size)).astype(data.dtype),
            np.zeros(self.n_components, data.dtype),
            log_odds.astype(data.dtype)
            if self.init_bias == "log_odds"
            else np.zeros_like(log_odds, data.dtype),
        )


def _sum_probabilities(data: Rows) -> Array:
    """Each feature's sum, refusing values that are not probabilities."""
    sums = np.zeros(data.data.shape[1])
    for _, chunk in data.chunks():
        if chunk.min() < -_RANGE_SLACK or chunk.max() > 1 + _RANGE_SLACK:
            raise ValueError(
                f"X holds values from {data.data.min():g} to {data.data.max():g}, but Bernoulli "
                f"visible units need [0, 1]; scale X to that range, or set the threshold binarize="
            )
        sums += chunk.clip(0, 1).sum(axis=0, dtype=np.float64)
    return sums
