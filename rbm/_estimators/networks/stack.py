"""A stack of machines, trained greedily: what the two deep belief networks share."""

import itertools
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..._data.rows import Rows
from ..._data.tables import Schema
from ..._distributed.cluster import sharded
from ..._io.codec import Saveable, checked_count
from ..checks import Seed, check_features, check_new_rows
from ..features import FeatureMixin
from ..machines.layer import Layer, unwrapped
from ..machines.rbm import RBM

_TRAINING_SWEEPS = 32  # for a row with gaps, whose noisy means serve to train the layer above


class Stack(FeatureMixin, Saveable):
    """An estimator with `layers`, whose arguments are reached as ``layers__0__k``."""

    layers: Any
    layers_: list[RBM]
    random_state: Seed
    verbose: int
    warm_start: bool
    _n_finished: int  # the layers, from the bottom, whose training ran to its end

    def transform(self, X: Any) -> Any:
        """The top layer's hidden means, each layer being fed the means of the one below.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            As for the first layer.

        Returns
        -------
        ndarray of shape (n_samples, n_components of the top layer)
            For a Dask array, a lazy Dask array.
        """
        return self._features(hidden_rows(self, X), np.asarray)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add each layer's, as ``layers__0__n_components``.

        Returns
        -------
        dict
        """
        params: dict[str, Any] = super().get_params(deep=False)
        if deep and _is_stack(self.layers):
            for i, layer in enumerate(self.layers):
                params[f"layers__{i}"] = layer
                params |= {f"layers__{i}__{name}": v for name, v in layer.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set arguments.

        Parameters
        ----------
        **params
            ``layers__0=`` replaces a layer, and ``layers__0__k=`` changes one.

        Returns
        -------
        self
        """
        nested = {key: params.pop(key) for key in sorted(params) if key.startswith("layers__")}
        super().set_params(**params)
        if nested:
            # Copies, since the caller's list may hold one layer twice or serve another network.
            layers = list(self.layers or ())
            for key, value in nested.items():
                index, _, name = key.removeprefix("layers__").partition("__")
                if not index.isdecimal() or int(index) >= len(layers):
                    raise ValueError(
                        f"{key} names no layer; layers lists {len(layers)}, which count from 0"
                    )
                i = int(index)
                layers[i] = _changed(layers[i], name, value) if name else value
            self.layers = layers
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.layers_[-1].components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self._first_template, "visible", None) != "multinomial"
        return tags

    @property
    def _first_template(self) -> Any:
        return self.layers[0] if _is_stack(self.layers) else None

    @property
    def _reads_tables(self) -> bool:
        return getattr(self._first_template, "visible", None) == "mixed"

    def _schema_for(self, X: Any) -> Schema:
        """A frozen layer keeps its own."""
        first = self._first_template
        frozen = Layer(unwrapped(first)).schema if isinstance(first, FrozenEstimator) else None
        return frozen or Schema.of(X)

    def _encode_input(self, layer: Layer, rows: Rows) -> Rows:
        """The first layer's hidden means."""
        return layer.encode(rows)

    @property
    def _takes_any_range(self) -> bool:
        """Whether the first layer is a default one, whose weights scale the features."""
        return self.layers is None

    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _make_layers(self, templates: Any, data: Rows, rng: np.random.Generator) -> list[Layer]:
        """The machines to train, all checked before any is. Under `warm_start` they are copies."""
        if not _is_stack(templates):
            raise ValueError(
                f"layers must be a non-empty list of rbm models, such as [RBM(500), CaRBM(200)], "
                f"not {templates!r}"
            )
        earlier = self.layers_ if self._is_warm() else []
        if len(earlier) > len(templates):
            raise ValueError(
                f"warm_start cannot drop any of the {len(earlier)} trained layers; list them all, "
                f"or set warm_start=False"
            )
        layers: list[Layer] = []
        seeds = rng.integers(2**31, size=len(templates))
        for template, seed, old in itertools.zip_longest(templates, seeds, earlier):
            width, schema = (layers[-1].width, None) if layers else (data.shape[1], data.schema)
            layers.append(Layer.following(template, old, width, schema, int(seed), self.verbose))
        return layers

    def _pretrain(self, layers: list[Layer], data: Rows, X: Any, client: Any, n_done: int) -> None:
        """Train each layer on the means of the last, which are recomputed batch by batch.

        The first `n_done` are left as they are, and an unfinished one above them resumes.
        `layers_` holds those that have parameters, even if training stops with an error.
        """
        resumes = self._is_warm() and self._n_finished < len(layers)
        if layers[0].is_frozen and hasattr(X, "columns"):
            check_features(layers[0].model, X, reset=False)
        if layers[0].is_frozen:  # no training of its own will look at the values
            layers[0].checked(data).summarise()
        n_finished = 0
        try:
            with sharded(data, client) as rows:
                for i, layer in enumerate(layers):
                    if i >= n_done and not layer.is_frozen:
                        title = f"Pre-training layer {i + 1} of {len(layers)}"
                        # A default layer is not the user's to fix.
                        is_own = not self._takes_any_range
                        layer.train(rows, None if i else X, title, resumes=resumes, warns=is_own)
                    rows, n_finished = layer.encode(rows, _TRAINING_SWEEPS), i + 1
        finally:
            if started := list(itertools.takewhile(lambda layer: layer.is_started, layers)):
                self._adopt_layers([layer.model for layer in started], max(n_finished, n_done))
                check_features(self, X, reset=True)

    def _adopt_layers(self, layers: list[RBM], n_finished: int) -> None:
        self.layers_, self.n_features_in_ = layers, layers[0].n_features_in_
        self._n_finished, self._schema = n_finished, Layer(layers[0]).schema

    def _export(self) -> dict[str, Any]:
        return {"layers": self.layers_, "n_finished": self._n_finished}

    def _restore(self, stored: dict[str, Any]) -> None:
        layers = stored["layers"]
        if not all(isinstance(layer, RBM) for layer in layers):
            raise ValueError("a layer is not a machine")
        shapes = [layer.components_.shape for layer in layers]
        if any(below[0] != above[1] for below, above in itertools.pairwise(shapes)):
            raise ValueError(f"layers of shapes {shapes} do not stack")
        self._adopt_layers(layers, min(len(layers), checked_count(stored, "n_finished")))


def _changed(layer: Any, name: str, value: Any) -> Any:
    """A copy with one argument set. A `FrozenEstimator` is its own clone, so it is made anew."""
    is_frozen = isinstance(layer, FrozenEstimator)
    twin = FrozenEstimator(layer.estimator) if is_frozen else clone(layer)
    twin.set_params(**{name: value})  # a frozen one returns None
    return twin


def _is_stack(layers: Any) -> bool:
    is_list = isinstance(layers, list | tuple) and len(layers) > 0
    return is_list and all(isinstance(unwrapped(layer), RBM) for layer in layers)


def first_layer(model: Any) -> Any:
    """The part of a fitted model whose `components_` face the data."""
    check_is_fitted(model)
    return model.layers_[0] if isinstance(model, Stack) else model


def hidden_rows(model: RBM | Stack, X: Any) -> Rows:
    """The means of a fitted model's top layer, computed whenever they are read."""
    rows = check_new_rows(model, X)
    layers = [*map(Layer, model.layers_ if isinstance(model, Stack) else [model])]
    if not (isinstance(model, Stack) and model._takes_any_range):
        rows = layers[0].checked(rows)
    rows = (
        model._encode_input(layers[0], rows) if isinstance(model, Stack) else layers[0].encode(rows)
    )
    for layer in layers[1:]:
        rows = layer.encode(rows)
    return rows
