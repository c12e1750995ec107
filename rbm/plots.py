"""Pictures of trained models. They need matplotlib, from the `plot` extra."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ._estimators.checks import Seed, check_count, check_new_rows
from ._estimators.machines.layer import Layer
from ._estimators.machines.rbm import RBM
from ._estimators.networks.dbn import DBN
from ._estimators.networks.stack import Stack, first_layer, hidden_rows
from ._estimators.topics.model import TopicModel
from ._linalg.arrays import Array
from .inspection import activity, top_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "plot_filters",
    "plot_learning_curve",
    "plot_lifetime",
    "plot_population",
    "plot_samples",
    "plot_topics",
    "plot_weights",
]

_MASK_COLOUR = 0.0, 0.6, 0.2, 0.3
_HISTOGRAM_STYLE: dict[str, Any] = {"bins": 50, "histtype": "stepfilled", "alpha": 0.6}
_BAR_COLOUR, _TALLEST_FIGURE = "#b9d7f0", 100.0
# A word with dollar signs stays as typed.
_WORD_STYLE: dict[str, Any] = {"va": "center", "size": 9, "parse_math": False, "usetex": False}


def plot_filters(
    model: RBM | Stack,
    image_shape: tuple[int, ...],
    *,
    units: Sequence[int] | slice | None = None,
    masks: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each hidden unit's weights as an image, red for positive and blue for negative.

    Parameters
    ----------
    model : fitted estimator
        Its `components_`, or its first layer's, are drawn, each scaled by its own largest weight.
    image_shape : tuple of int
        The height and width of an input image, and 3 after them for colour.
    units : sequence of int or slice, optional
        The units to draw; by default all.
    masks : bool, default=True
        If the model has masks, shade each unit's in green.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    shape = _check_shape(image_shape, layer := first_layer(model))
    chosen = _choose_units(units, len(layer.components_), "units")
    weights = layer.components_[chosen]
    scaled = weights / np.abs(weights).max(axis=1, keepdims=True, initial=1e-30)
    ax = ax or _new_axes(6, 6)
    if shape[2:]:
        ax.imshow(_tile((scaled + 1) / 2, shape, 0.25), interpolation="nearest")
    else:
        ax.imshow(_tile(scaled, shape, np.nan), "RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    if masks and hasattr(layer, "masks_"):
        inside = layer.masks_[layer.mask_index_[chosen]].reshape(len(chosen), *shape[:2], -1)
        shade = inside.mean(axis=-1, keepdims=True) * [0, 0, 0, _MASK_COLOUR[3]]
        shade[..., :3] = _MASK_COLOUR[:3]
        ax.imshow(_tile(shade, (*shape[:2], 4), 0), interpolation="nearest")
    ax.set(xticks=[], yticks=[], facecolor="0.25")
    return ax


def plot_samples(
    model: RBM | DBN,
    X: Any,
    image_shape: tuple[int, ...],
    *,
    n_images: int = 10,
    n_steps: int = 1000,
    random_state: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw rows of data, their reconstructions below them, and below those the model's own samples.

    Parameters
    ----------
    model : fitted machine or DBN
        Train it with ``persistent=True`` for good samples.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Its first rows are drawn.
    image_shape : tuple of int
        As for `plot_filters`.
    n_images : int, default=10
        The most images in a row of the picture.
    n_steps, random_state
        As for `rbm.RBM.sample`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(model, RBM | DBN):
        raise TypeError(f"model must be a machine or a DBN, not a {type(model).__name__}")
    shape, features = _check_shape(image_shape, first_layer(model)), hidden_rows(model, X)
    first = slice(0, min(check_count(n_images, "n_images", 1), len(features)))
    layers = [Layer(layer) for layer in getattr(model, "layers_", [model])]
    data, means = layers[0].read(check_new_rows(model, X))[first], features[first]
    for layer in reversed(layers[1:]):
        means = layer.machine().decode(means)
    means = layers[0].machine().like(data).decode(means)
    samples = model.sample(len(data), n_steps=n_steps, random_state=random_state)
    images = (np.vstack([data, means, samples]) - data.min()) / (np.ptp(data) or 1)
    ax = ax or _new_axes(2 + 0.7 * len(data), 2.4)
    ax.imshow(_tile(images.clip(0, 1), shape, 0.5, len(data)), "gray", vmin=0, vmax=1)
    ax.set_xticks([])
    ax.set_yticks((np.arange(3) + 0.5) * (shape[0] + 1) - 1, ["data", "reconstructed", "sampled"])
    return ax


def plot_topics(
    model: Any,
    vocabulary: Any = None,
    *,
    n_words: int = 8,
    topics: Sequence[int] | slice | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """List each topic's top words, over bars that show their weights beside the first word's.

    Parameters
    ----------
    model, vocabulary, n_words
        As for `rbm.inspection.top_words`.
    topics : sequence of int or slice, optional
        The topics to draw; by default all.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    lists = top_words(model, vocabulary, n_words, weights=True)
    chosen = _choose_units(topics, len(lists), "topics")
    n_columns = min(len(chosen), max(5, math.isqrt(len(chosen))))
    height, n_rows = len(lists[0]) + 2, math.ceil(len(chosen) / n_columns)
    ax = ax or _new_axes(1.7 * n_columns, min(0.19 * height * n_rows, _TALLEST_FIGURE))
    for place, topic in enumerate(chosen):
        (row, left), (words, weights) = divmod(place, n_columns), zip(*lists[topic], strict=True)
        lines = row * height + 1 + np.arange(len(words))
        widths = 0.9 * np.maximum(weights, 0) / max(weights[0], 1e-30)
        ax.barh(lines, widths, left=left, color=_BAR_COLOUR)
        ax.text(left, row * height, f"Topic {topic}", weight="bold", **_WORD_STYLE)
        for line, word in zip(lines, words, strict=True):
            ax.text(left + 0.02, float(line), word, **_WORD_STYLE)
    ax.set(xlim=(0, n_columns), ylim=(n_rows * height - 1, -1))
    ax.set_axis_off()
    return ax


def plot_weights(model: RBM | Stack, *, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Draw a histogram of the weights, or of the first layer's, with counts on a log scale.

    Parameters
    ----------
    model : fitted estimator
        A machine or a network.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default in a new figure. Several models can share one.
    **style
        For matplotlib, such as `label`, `color` or `bins`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    weights = first_layer(model).components_.ravel("K")
    return _histogram(weights, "weight", "weights", ax, {"bins": 101, "log": True} | style)


def plot_population(
    model: RBM | Stack, X: Any, *, ax: "Axes | None" = None, **style: Any
) -> "Axes":
    """Draw a histogram of how many units each row of `X` turns on.

    Parameters
    ----------
    model, X
        As for `rbm.inspection.activity`.
    ax, **style
        As for `plot_weights`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    counts = activity(model, X).population
    style = {"range": (0, max(1, math.ceil(counts.max())))} | style
    return _histogram(counts, "active units", "examples", ax, style)


def plot_lifetime(model: RBM | Stack, X: Any, *, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Draw a histogram of each unit's mean activity on `X`.

    Parameters
    ----------
    model, X
        As for `rbm.inspection.activity`.
    ax, **style
        As for `plot_weights`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    style = {"range": (0, 1)} | style
    return _histogram(activity(model, X).lifetime, "mean activity", "units", ax, style)


def plot_learning_curve(
    model: RBM | Stack | TopicModel,
    key: str | None = None,
    *,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw one entry of `history_` against the epoch; for a `DBN`, a line for each layer.

    Parameters
    ----------
    model : fitted estimator
        A machine or a network.
    key : str, optional
        By default "reconstruction_error", or "loss" for a classifier.
    ax, **style
        As for `plot_weights`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    model = model.machine_ if isinstance(model, TopicModel) else model
    if hasattr(model, "history_"):
        histories = {"": model.history_}
    else:
        histories = {f"layer {i}": layer.history_ for i, layer in enumerate(model.layers_)}
    keys = list(dict.fromkeys(name for history in histories.values() for name in history))
    if (key := key or next(iter(keys), "loss")) not in keys:
        raise ValueError(f"the model has no history of {key!r}; choose from {keys}")
    ax = ax or _new_axes(6, 4)
    for label, history in histories.items():
        if values := history.get(key):
            options: dict[str, Any] = {"label": label} | style
            ax.plot(range(1, len(values) + 1), values, **options)
    ax.locator_params(axis="x", integer=True)
    return _label(ax, "epoch", key.replace("_", " "))


def _check_shape(image_shape: tuple[int, ...], layer: Any) -> tuple[int, ...]:
    shape, n_features = tuple(image_shape), layer.components_.shape[1]
    is_image = len(shape) >= 2 and shape[2:] in ((), (3,)) and min(shape) >= 1
    if not is_image or math.prod(shape) != n_features:
        raise ValueError(
            f"image_shape is {image_shape}; give a height and a width, and 3 for colour, whose "
            f"product is {n_features}"
        )
    return shape


def _choose_units(units: Sequence[int] | slice | None, n_units: int, name: str) -> NDArray[np.intp]:
    numbers = np.arange(n_units)
    try:
        chosen = (
            numbers
            if units is None
            else numbers[units if isinstance(units, slice) else list(units)]
        )
    except (IndexError, TypeError):
        chosen = numbers[:0]
    if not chosen.size:
        raise ValueError(f"{name} is {units!r}; list at least one from 0 to {n_units - 1}")
    return chosen


def _tile(images: Array, shape: tuple[int, ...], gap: float, columns: int | None = None) -> Array:
    """Lay images out by default in a near square, with a line of `gap` between them."""
    height, width, *channels = shape
    columns = columns or math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    tiles = np.full((rows * columns, height + 1, width + 1, *channels), float(gap))
    tiles[: len(images), :-1, :-1] = images.reshape(-1, *shape)
    grid = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2)
    return grid.reshape(rows * (height + 1), columns * (width + 1), *channels)[:-1, :-1]


def _histogram(
    values: Array, quantity: str, counted: str, ax: "Axes | None", style: dict[str, Any]
) -> "Axes":
    ax = ax or _new_axes(6, 4)
    ax.hist(values, **_HISTOGRAM_STYLE | style)
    return _label(ax, quantity, counted)


def _label(ax: "Axes", x: str, y: str) -> "Axes":
    ax.set(xlabel=x, ylabel=y)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend().get_texts():
            text.set(parse_math=False, usetex=False)  # a label with dollar signs stays as typed
    return ax


def _new_axes(width: float, height: float) -> "Axes":
    ax: Axes = _pyplot().figure(figsize=(width, height), layout="compressed").add_subplot()
    return ax


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'plots need matplotlib; in a clone of cardinf, run: pip install ".[plot]"'
        ) from error
    return pyplot
