"""A stack of layers under a softmax, as a function to differentiate."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, Indices
from .._linalg.products import compact, product, write_product
from .._model.units import HiddenUnits, Scheme, VisibleUnits
from .cd import DivergenceError

Affine = tuple[Array, Array]  # a layer's weights (inputs, outputs) and biases


def log_softmax(inputs: Array) -> Array:
    """Of each row. It is 0 wherever the chance rounds to 1, as scikit-learn requires."""
    logs: Array = inputs - inputs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return logs


class Network:
    """Cross-entropy and its gradient. All parameters lie in one vector, the softmax's last."""

    def __init__(
        self,
        layers: Sequence[Affine],
        units: Sequence[tuple[VisibleUnits, HiddenUnits]],
        scheme: Scheme,
    ) -> None:
        self.units, self.scheme = units, scheme
        self._shapes = [part.shape for layer in layers for part in layer]
        self.initial = np.concatenate([part.ravel() for layer in layers for part in layer])
        self.softmax_size = sum(part.size for part in layers[-1])
        self.width = max(max(shape) for shape in self._shapes)

    def layers(self, vector: Array) -> list[Affine]:
        """Views of a vector of parameters, or of a gradient."""
        ends = itertools.accumulate(map(np.prod, self._shapes), initial=0)
        spans = zip(itertools.pairwise(ends), self._shapes, strict=True)
        parts = [vector[start:end].reshape(shape) for (start, end), shape in spans]
        return list(zip(parts[::2], parts[1::2], strict=True))

    def log_probabilities(self, vector: Array, batch: Any) -> Array:
        """log P(class | row)."""
        inputs, _, _ = self._forward(self.layers(vector), batch)
        return log_softmax(inputs[-1])

    @delaying_forks
    def loss_and_gradient(
        self, vector: Array, batch: Any, labels: Indices, *, softmax_only: bool = False
    ) -> tuple[float, Array]:
        """The mean cross-entropy and its gradient, in every parameter or the softmax's alone."""
        layers, gradient = self.layers(vector), np.empty_like(vector)
        inputs, outputs, lengths = self._forward(layers, batch)
        log_probabilities, rows = log_softmax(inputs[-1]), np.arange(len(labels))
        loss = -float(log_probabilities[rows, labels].mean(dtype=np.float64))
        if not np.isfinite(loss):
            raise DivergenceError
        error = np.exp(log_probabilities)
        error[rows, labels] -= 1
        error /= len(labels)
        for i, (weight_gradient, bias_gradient) in reversed(list(enumerate(self.layers(gradient)))):
            write_product(weight_gradient, outputs[i].transpose(), error)
            bias_gradient[...] = (lengths[i] * error).sum(axis=0)
            if softmax_only:
                return loss, gradient[-self.softmax_size :]
            if i > 0:
                if not np.isfinite(cotangent := error @ layers[i][0].T).all():
                    raise DivergenceError
                error = self.units[i - 1][1].backward(
                    inputs[i - 1], outputs[i], cotangent, self.scheme
                )
        return loss, gradient

    def _forward(
        self, layers: list[Affine], batch: Any
    ) -> tuple[list[Array], list[Any], list[Any]]:
        """Each layer's input, what it was computed from, and what multiplied its bias."""
        inputs: list[Array] = []
        outputs, lengths = [batch], []
        for (weights, bias), units in itertools.zip_longest(layers, self.units):
            lengths.append(1.0 if units is None else units[0].like(outputs[-1]).length)
            if not inputs:
                outputs[0] = compact(batch, weights)
            inputs.append(product(outputs[-1], weights))
            inputs[-1] += lengths[-1] * bias
            if not np.isfinite(inputs[-1]).all():
                raise DivergenceError
            if units is not None:
                outputs.append(units[1].mean(inputs[-1]))
        return inputs, outputs, lengths
