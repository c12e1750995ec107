"""The deep belief network with a softmax on top, fine-tuned on labels."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import Interval, StrOptions

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.forks import delaying_forks

from ..._data.rows import Rows, Summary, fill_gaps
from ..._data.scaling import Scaling
from ..._io.codec import checked_array, checked_count, checked_history
from ..._linalg.arrays import Array, check_size
from ..._model.units import Scheme
from ..._training.cd import DivergenceError
from ..._training.diagnostics import check_predictions
from ..._training.finetune import Examples, FineTuner
from ..._training.network import Network, log_softmax
from ..._training.optimizers import Method, OptimizerName, choose_method
from ..._training.schedules import Schedule, tabulate
from .. import checks
from ..checks import Seed, make_generator
from ..machines.layer import Layer
from ..machines.rbm import RBM
from . import automatic
from .labels import class_shares, encode_held_labels, encode_labels, refuse_missing
from .stack import Stack, hidden_rows


class DBNClassifier(ClassifierMixin, Stack):
    """A `DBN` under a softmax, with all weights fine-tuned by backpropagation.

    Each layer passes on its exact hidden means, so a `CaRBM` is a cardinality nonlinearity.
    Masks and penalties act only in pre-training, and so does `binarize` in an upper layer.

    Parameters
    ----------
    layers : list of RBM, SpRBM, MSRRBM or CaRBM, optional
        As for `DBN`. Frozen layers are not pre-trained again, and copies of them are fine-tuned.
        By default there is one `RBM` of 128 units, and features may have any range: they are
        standardised for training, and the scaling then becomes part of its weights.
    optimizer : {"adam", "sgd", "cg"}, default="adam"
        Adam; gradient descent with momentum 0.9; or three conjugate-gradient line searches on
        each batch.
    learning_rate : float, list, callable or "auto", default="auto"
        A number or a schedule, as for `RBM`. "auto" is 0.1 for "sgd", and for "adam" from 0.003
        with many features to 0.05 with few. "cg" needs none.
    epsilon : float in [1e-30, 1e30] or "auto", default="auto"
        Adam's floor under a gradient's size. A small one, such as 1e-8, gives full steps to
        inputs that are rarely on. That helps with rare words, but in images it regrows the
        weights that L1 removed, and noise there then costs several times the errors. So "auto"
        is 1e-4, and less only if the mean input is below 0.1 in size.
    batch_size : int or "auto", default="auto"
        "auto" is 1,000 for "cg". Otherwise it is 100, or less for fewer than 1,000 rows, so that
        an epoch has enough steps.
    n_iter : int, default=100
        The most epochs of fine-tuning.
    n_softmax_iter : int or "auto", default="auto"
        How many of the first epochs train the softmax alone. "auto" is a tenth of `n_iter`, and
        at most 5. With `n_iter` or more, the pre-trained features stay frozen.
    stopping : {"validation", "cross_entropy"} or None, default="cross_entropy"
        "validation" holds rows out, and keeps the epoch with the fewest errors on them.
        "cross_entropy" then notes that epoch's training cross-entropy, starts again from the
        pre-trained weights on all rows, and stops when it is reached. None runs all epochs.
    validation_fraction : float, default=1/6
        The share of each class to hold out, rounded down. Pre-training sees all rows.
    n_iter_no_change : int, "auto" or None, default="auto"
        Give up after so many epochs in which neither validation error nor loss fell. "auto" is 10
        to 20, and waits out a plateau at the start.
    gradient : {"analytic", "finite_difference"}, default="analytic"
        How to backpropagate through cardinality layers.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, or the inverse of its frequency. It acts in fine-tuning.
    warm_start : bool, default=False
        Let `fit` go on from where the last one ended or was interrupted: it does what is left of
        the pre-training, and fine-tunes for up to `n_iter` more epochs.
    verbose : int, default=0
        Show progress bars if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the fine-tuning, and the layers that have no seed of their own.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    layers_ : list of estimators
        The layers, with their fine-tuned weights and hidden biases.
    coef_ : ndarray of shape (n_classes, n_components of the top layer)
        The softmax's weights.
    intercept_ : ndarray of shape (n_classes,)
        Its biases.
    history_ : dict of str to list of float
        One value for each epoch. "loss" is the mean cross-entropy of its minibatches. With rows
        held out there are "validation_error" and "validation_loss", and "refit_loss" is the loss
        in the second run of "cross_entropy".
    n_iter_ : int
        The number of epochs behind the weights that were kept.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    References
    ----------
    G. Hinton and R. Salakhutdinov, "Reducing the dimensionality of data with neural networks",
    2006.

    J. Mansanet, A. Albiol, R. Paredes and A. Albiol, "Mask selective regularization for restricted
    Boltzmann machines", 2015.

    Examples
    --------
    >>> X, y = np.repeat(np.eye(3), 3, axis=1), ["left", "middle", "right"]
    >>> DBNClassifier(random_state=0).fit(X, y).predict(X).tolist()
    ['left', 'middle', 'right']
    """

    classes_: NDArray[Any]
    coef_: Array
    intercept_: Array
    history_: dict[str, list[float]]
    n_iter_: int
    _fills: Array | None  # the features' means, which models of formats 1 and 2 lack

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "layers": "no_validation",
        "optimizer": [StrOptions(set(get_args(OptimizerName)))],
        "learning_rate": RBM._parameter_constraints["learning_rate"],
        "epsilon": [Interval(Real, 1e-30, 1e30, closed="both"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "n_iter": [Interval(Integral, 0, None, closed="left")],
        "n_softmax_iter": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "stopping": [StrOptions({"validation", "cross_entropy"}), None],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [
            Interval(Integral, 1, None, closed="left"),
            StrOptions({"auto"}),
            None,
        ],
        "gradient": [StrOptions({"analytic", "finite_difference"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        layers: Sequence[RBM] | None = None,
        *,
        optimizer: OptimizerName = "adam",
        learning_rate: Schedule | Literal["auto"] = "auto",
        epsilon: float | Literal["auto"] = "auto",
        batch_size: int | Literal["auto"] = "auto",
        n_iter: int = 100,
        n_softmax_iter: int | Literal["auto"] = "auto",
        stopping: Literal["validation", "cross_entropy"] | None = "cross_entropy",
        validation_fraction: float = 1 / 6,
        n_iter_no_change: int | Literal["auto"] | None = "auto",
        gradient: Scheme = "analytic",
        class_weight: dict[Any, float] | Literal["balanced"] | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.layers = layers
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.epsilon = epsilon
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_softmax_iter = n_softmax_iter
        self.stopping = stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.gradient = gradient
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        callback: Callable[[Self], object] | None = None,
        client: Any = None,
    ) -> Self:
        """Pre-train the layers, and then fine-tune them on the labels.

        After Ctrl-C or divergence the model keeps the pre-trained layers, or the epoch that it
        would have kept had fine-tuning ended there. It cannot predict until it has such an epoch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            As for the first layer. Fine-tuning and `predict` read NaN as the feature's mean.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            Each epoch, of either phase, draws the rows in proportion to these.
        X_val, y_val : array-like, optional
            A validation set, in place of rows held out of `X`. There is then no second run.
        callback : callable, optional
            Called after each epoch of fine-tuning, with the model at that epoch. If it returns
            True, training ends as if the epochs had run out.
        client : dask.distributed.Client, optional
            Pre-train on its workers. Fine-tuning runs in this process.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If the trained model gives every row nearly the same probabilities.
        """
        self._validate_params()
        checks.check_callback(callback)
        rates = tabulate(self.learning_rate, "learning_rate", self.n_iter)
        rng, is_warm = make_generator(self.random_state), self._is_warm()
        data = checks.check_training_rows(self, X, sample_weight, is_warm)
        checks.check_matching(X=X, y=y, sample_weight=sample_weight)
        checks.check_matching(X_val=X_val, y_val=y_val)
        classes, labels = encode_labels(y, len(data))
        shares = class_shares(self.class_weight, classes, labels, data.weights)
        held = None
        if X_val is not None or y_val is not None:
            if X_val is None or y_val is None:
                raise ValueError("a validation set needs both X_val and y_val; pass the other too")
            rows = checks.check_held_rows(self, X_val, X, data)
            known = encode_held_labels(y_val, len(rows), classes)
            held = Examples(rows.weighted(None if shares is None else shares[known]), known)
        templates = [automatic.layer(data.shape[1])] if self.layers is None else self.layers
        layers = self._make_layers(templates, data, rng)
        check_size("the softmax", (len(classes), layers[-1].width), "merge rare classes")
        is_tuned = is_warm and hasattr(self, "coef_")
        if is_tuned and (len(layers) > len(self.layers_) or list(classes) != list(self.classes_)):
            raise ValueError(
                f"warm_start needs the {len(self.layers_)} layers and the classes "
                f"{self.classes_} of the last fit; to change them, set warm_start=False"
            )
        if is_tuned and not self._takes_any_range:  # no pre-training will look at the values
            layers[0].checked(data).summarise()
        if held is not None and not self._takes_any_range:
            layers[0].checked(held.data).summarise()
        if not is_tuned:
            scaling = Scaling.to_range(data.summarise()) if self._takes_any_range else None
            with layers[0].reading(scaling):
                n_done = self._n_finished if is_warm else 0
                self._pretrain(layers, replace(data, prepare=scaling), X, client, n_done)
        train = Examples(data.weighted(None if shares is None else shares[labels]), labels)
        self._fine_tune(layers, classes, train, held, rates, rng, callback)
        return self

    def predict_log_proba(self, X: Any) -> Array:
        """log P(class | row).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            With a column for each of `classes_`.
        """
        if not hasattr(self, "coef_"):
            raise NotFittedError(
                "this DBNClassifier has not been fine-tuned; call fit, with warm_start=True to "
                "keep what an interrupted one has pre-trained"
            )
        return hidden_rows(self, X).map(self._log_probabilities, self.classes_.shape)

    @ignoring_float_errors
    def predict_proba(self, X: Any) -> Array:
        """P(class | row).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            With a column for each of `classes_`.
        """
        log_probabilities = self.predict_log_proba(X)
        return np.exp(log_probabilities, out=log_probabilities)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = self.predict_log_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows whose label `predict` gives.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        checks.check_matching(X=X, y=y, sample_weight=sample_weight)
        refuse_missing(y, "y")
        return float(super().score(X, y, sample_weight))

    @delaying_forks
    def _log_probabilities(self, features: Array) -> Array:
        return log_softmax((features @ self.coef_.T + self.intercept_).astype(features.dtype))

    def _adopt_layers(self, layers: list[RBM], n_finished: int) -> None:
        """The softmax of an earlier fit does not suit new layers."""
        super()._adopt_layers(layers, n_finished)
        for name in "classes_", "coef_", "intercept_", "n_iter_", "history_":
            self.__dict__.pop(name, None)

    def _fine_tune(
        self,
        layers: list[Layer],
        classes: NDArray[Any],
        train: Examples,
        held: Examples | None,
        rates: Array | None,
        rng: np.random.Generator,
        callback: Callable[[Self], object] | None,
    ) -> None:
        for layer in layers[1:]:
            layer.drop_threshold()
        machines, first_epoch = [layer.machine() for layer in layers], getattr(self, "n_iter_", 0)
        parts = [machine.parameters[:2] for machine in machines]
        summary = layers[0].read(train.data).summarise()
        scaling, means = self._scaling(layers[0], summary), summary.average.means
        parts[0] = scaling.layer(*parts[0]) if scaling else parts[0]
        if hasattr(self, "coef_"):
            parts.append((self.coef_.T, self.intercept_))
        else:
            softmax = np.zeros((layers[-1].width + 1, len(classes)), parts[-1][0].dtype)
            parts.append((softmax[1:], softmax[0]))
        network = Network(parts, [machine[1:] for machine in machines], self.gradient)
        history: dict[str, list[float]] = copy.deepcopy(getattr(self, "history_", {}))

        def publish(n_epochs: int, vector: Array) -> None:
            *tuned, (weights, self.intercept_) = network.layers(vector)
            tuned[0] = scaling.inverse.layer(*tuned[0]) if scaling else tuned[0]
            for layer, own in zip(layers, tuned, strict=True):
                layer.set_weights(*own)
            self.layers_, self.classes_ = [layer.model for layer in layers], classes
            self.coef_, self.n_iter_, self.history_ = weights.T, n_epochs, history
            self._fills = means

        def prepared(examples: Examples, has_gaps: bool) -> Examples:
            rows = layers[0].read(examples.data)
            rows = rows.then(partial(fill_gaps, means)) if has_gaps else rows
            return examples._replace(data=(rows.then(scaling) if scaling else rows).cached())

        def watch(n_epochs: int, vector: Array) -> object:
            if callback is None:
                return False
            publish(n_epochs, vector.copy())
            return callback(self)

        train, held = prepared(train, summary.has_gaps), held and prepared(held, True)
        method, batch_size, patience, plateau_updates = self._pace(train.data)
        tuner = FineTuner(
            network,
            method,
            rates,
            batch_size,
            range(first_epoch, first_epoch + self.n_iter),
            min(5, self.n_iter // 10) if self.n_softmax_iter == "auto" else self.n_softmax_iter,
            patience,
            plateau_updates,
            rng,
            bool(self.verbose),
            history,
            watch,
        )
        try:
            tuner.run(train, held, self.stopping, self.validation_fraction)
        except DivergenceError:
            raise ValueError(
                f"fine-tuning diverged at learning_rate={tuner.rate}; lower it. The model keeps "
                f"the weights of epoch {tuner.n_result_epochs}"
            ) from None
        finally:
            if tuner.n_result_epochs or not self.n_iter or hasattr(self, "coef_"):
                publish(tuner.n_result_epochs, tuner.result)
        if self.n_iter and not tuner.is_stopped:
            check_predictions(partial(network.log_probabilities, tuner.result), train.data)

    def _scaling(self, first: Layer, summary: Summary) -> Scaling | None:
        """Fine-tuning reads standardised features wherever the first layer takes any scale."""
        if self._takes_any_range:
            return automatic.scaling(summary)
        units = first.machine().visible
        is_standard = np.all(units.variance == 1)
        return None if is_standard else Scaling.standardising(summary.average, units.is_real)

    def _encode_input(self, layer: Layer, rows: Rows) -> Rows:
        """A gap is read as the feature's mean, as it was in fine-tuning."""
        if not hasattr(self, "coef_"):
            return layer.encode(rows)
        fill = checks.refuse_gaps if self._fills is None else partial(fill_gaps, self._fills)
        return layer.encode(rows.then(fill))

    def _pace(self, data: Rows) -> tuple[Method, int, int | None, int]:
        """The optimiser, the batch size, the patience, and the updates that a plateau may last."""
        epsilon = automatic.epsilon(data) if self.epsilon == "auto" else float(self.epsilon)
        method, n_rows = choose_method(self.optimizer, epsilon, data.shape[1]), data.n_weighted
        if self.batch_size != "auto":
            size = int(self.batch_size)
        elif self.optimizer == "cg":
            size = method.default_batch_size
        else:
            size = automatic.batch_size(method.default_batch_size, n_rows)
        if self.n_iter_no_change != "auto":
            return method, size, self.n_iter_no_change, 0
        return method, size, automatic.patience(size, n_rows), automatic.PLATEAU_UPDATES

    def _export(self) -> dict[str, Any]:
        if not hasattr(self, "coef_"):
            return super()._export() | {"coef": None}
        return super()._export() | {
            "classes": self.classes_,
            "coef": self.coef_,
            "intercept": self.intercept_,
            "fills": self._fills,
            "history": self.history_,
            "n_epochs": self.n_iter_,
        }

    def _restore(self, stored: dict[str, Any]) -> None:
        super()._restore(stored)
        if stored["coef"] is None:
            return
        self.classes_, self.n_iter_ = stored["classes"], checked_count(stored, "n_epochs")
        self.intercept_ = checked_array(stored, "intercept", self.classes_.shape)
        self.coef_ = checked_array(stored, "coef", (*self.classes_.shape, self._n_features_out))
        self.history_, self._fills = checked_history(stored), stored["fills"]
        if self._fills is not None:
            checked_array(stored, "fills", self.layers_[0].components_.shape[1:])
