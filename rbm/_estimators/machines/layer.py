"""The interface to a machine for the estimators built on it. Nothing else reaches into an `RBM`."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from ..._data.rows import Rows
from ..._data.scaling import Scaling
from ..._data.tables import Schema
from ..._linalg.arrays import Array
from ..._model.annealing import Annealer
from ..._model.machine import Machine
from ..checks import Seed, Steps
from .rbm import RBM


def unwrapped(template: Any) -> Any:
    """The estimator in a `FrozenEstimator`, and any other as it is."""
    return template.estimator if isinstance(template, FrozenEstimator) else template


class Layer:
    """An `RBM` that works on checked rows, which may be the output of the layers below."""

    def __init__(self, model: RBM, is_frozen: bool = False) -> None:
        self.model, self.is_frozen = model, is_frozen

    @classmethod
    def following(
        cls,
        template: Any,
        earlier: RBM | None,
        n_features: int,
        schema: Schema | None,
        seed: int,
        verbose: int,
    ) -> "Layer":
        """A checked machine with a template's arguments, and any earlier one's parameters.

        It takes the network's seed and verbosity unless it has its own.
        """
        if isinstance(template, FrozenEstimator):
            check_is_fitted(template.estimator)
            layer = cls(copy.deepcopy(earlier or template.estimator), is_frozen=True)
        else:
            model = clone(template)
            if earlier is not None:
                if (type(model), model.n_components) != (type(earlier), len(earlier.components_)):
                    raise ValueError(
                        f"warm_start cannot turn the trained {earlier!r} into {template!r}; keep "
                        f"each layer's class and n_components, or set warm_start=False"
                    )
                model = copy.deepcopy(earlier).set_params(**model.get_params(deep=False))
            model._settings(n_features, schema)
            model.random_state = seed if model.random_state is None else model.random_state
            model.verbose = model.verbose or verbose
            layer = cls(model)
        if layer.is_started and (width := layer.model.components_.shape[1]) != n_features:
            raise ValueError(
                f"the layer {layer.model!r} was trained on {width} features, "
                f"but would be fed {n_features}; train it on what lies below it"
            )
        return layer

    @property
    def is_started(self) -> bool:
        """Whether it has parameters."""
        return self.model.__sklearn_is_fitted__()

    @property
    def width(self) -> int:
        """The number of hidden units."""
        return len(self.model.components_) if self.is_started else self.model.n_components

    def start(self, rows: Rows, weights: Callable[[np.random.Generator], Array]) -> None:
        """Set the initial parameters, with these weights added to the usual small ones."""
        self.model._start(self.model._settings(rows.shape[1], None), rows, None, will_train=False)
        own, hidden_bias, _ = self.machine().parameters
        self.set_weights(own + weights(self.model._state.rng).astype(own.dtype), hidden_bias)

    def train(
        self, rows: Rows, X: Any, title: str, *, resumes: bool = False, warns: bool = True
    ) -> None:
        """Run its epochs, or if it resumes those that are left. `X` names the features.

        If it `warns`, it says when it has learned nothing.
        """
        first_epoch = self.model.n_iter_ if resumes and self.is_started else 0
        self.model._fit(
            rows,
            X,
            is_warm=self.is_started,
            first_epoch=first_epoch,
            title=title,
            warns=warns,
        )

    def train_once(self, rows: Rows) -> float:
        """Pass over more rows, and return the share of a whole pass that their weights gave."""
        return self.model._partial_fit(rows, None)

    def read(self, rows: Rows) -> Rows:
        """The rows as the visible units take them."""
        return rows.read_as(self.model._threshold)

    def checked(self, rows: Rows) -> Rows:
        """The same for a user's new rows, which are refused if they are far out of range."""
        return self.model._as_input(rows, is_to_train=not self.is_started)

    def encode(self, rows: Rows, n_steps: int | None = None) -> Rows:
        """The hidden means, computed whenever they are read. `n_steps` is for rows with gaps."""
        return self.read(rows).through(self.machine(rows), self.model._encoder(rows, n_steps))

    def machine(self, rows: Rows | None = None) -> Machine:
        """The units, and the parameters as they stand, in a precision that suits any rows."""
        return self.model._machine() if rows is None else self.model._machine_for(rows)

    def sampler(self, n_words: int | None = None) -> Machine:
        """The machine to draw from."""
        return self.model._sampler(n_words)

    def checked_draws(self, draw: Callable[[int], Array], n_samples: int) -> Any:
        """Draws of its visible units, with a warning if they are unlike its training data."""
        return self.model._checked_draws(draw, n_samples)

    def annealer(self, n_steps: Steps, random_state: Seed) -> Annealer:
        """What draws from it."""
        return self.model._annealer(n_steps, "n_steps", random_state)

    @property
    def schema(self) -> Schema | None:
        """That of its table, if its units are mixed."""
        return self.model._schema

    @contextlib.contextmanager
    def reading(self, scaling: Scaling | None) -> Iterator[None]:
        """Within this block its weights take scaled rows, and outside it raw ones."""
        if scaling and self.is_started:
            self.set_weights(*scaling.layer(*self.machine().parameters[:2]))
        try:
            yield
        finally:
            if scaling and self.is_started:
                self.set_weights(*scaling.inverse.layer(*self.machine().parameters[:2]))

    def drop_threshold(self) -> None:
        """Take the input as it is from now on, since a threshold has no gradient."""
        self.model.binarize = self.model._threshold = None

    def set_weights(self, weights: Array, hidden_bias: Array) -> None:
        """Take on fine-tuned parameters."""
        self.model.components_, self.model.intercept_hidden_ = weights.T, hidden_bias
