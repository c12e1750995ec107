"""Pictures of trained models. They need matplotlib, from the `plot` extra."""

import math
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .models import CaRBM

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_filters"]


def plot_filters(model: CaRBM, image_shape: tuple[int, int], *, ax: "Axes | None" = None) -> "Axes":
    """Draw each hidden unit's weights as an image, red for positive and blue for negative.

    Parameters
    ----------
    model : fitted estimator
        Its `components_` are drawn, each scaled by its own largest weight.
    image_shape : tuple of int
        The height and width of an input image.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    n_units, n_features = model.components_.shape
    if len(image_shape) != 2 or min(image_shape) < 1 or math.prod(image_shape) != n_features:
        raise ValueError(
            f"image_shape is {image_shape}; give a height and a width whose product is {n_features}"
        )
    height, width = image_shape
    columns = math.ceil(math.sqrt(n_units))
    rows = math.ceil(n_units / columns)
    scales = np.abs(model.components_).max(axis=1, keepdims=True, initial=1e-30)
    tiles = np.full((rows * columns, height + 1, width + 1), np.nan)  # NaN is the gap between
    tiles[:n_units, :-1, :-1] = (model.components_ / scales).reshape(n_units, height, width)
    grid = tiles.reshape(rows, columns, height + 1, width + 1).swapaxes(1, 2)
    ax = ax or _new_axes()
    ax.imshow(
        grid.reshape(rows * (height + 1), -1)[:-1, :-1],
        "RdBu_r",
        vmin=-1,
        vmax=1,
        interpolation="nearest",
    )
    ax.set(xticks=[], yticks=[], facecolor="0.25")
    return ax


def _new_axes() -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'plots need matplotlib; install the "plot" extra, '
            'with pip install ".[plot]" in a clone of cardinf'
        ) from error
    return pyplot.figure(figsize=(6, 6), layout="constrained").add_subplot()
