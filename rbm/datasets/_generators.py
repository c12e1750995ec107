"""Look-alikes of the tasks of Larochelle et al. (2007), from the published recipes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from sklearn.utils import Bunch

from .._estimators.checks import Seed, check_count, make_generator
from .._linalg.arrays import check_size
from . import _shapes
from ._fetchers import fetch_mnist
from ._shapes import SIDE, Image
from ._sources import find_task

_LEAST_PATCH_DEVIATION = 0.05
_LUMINANCE = np.array([0.299, 0.587, 0.114]) / 255


def make_variation(
    name: str,
    *,
    n_train: int | None = None,
    n_test: int = 50_000,
    digits: tuple[ArrayLike, ArrayLike] | None = None,
    random_state: Seed = 0,
) -> Bunch:
    """Generate a look-alike of a task of `fetch_variation`.

    Error rates on it are only roughly comparable with published ones.

    Parameters
    ----------
    name : str
        As for `fetch_variation`. The three tasks with photographs behind them need Pillow.
    n_train : int, optional
        The training rows, validation included; by default as in the original.
    n_test : int, default=50_000
        The test rows.
    digits : (images, labels), optional
        For the five tasks on digits: 784 pixels in [0, 1] a row, used in order and once each. By
        default MNIST's training and then test rows, from `fetch_mnist`.
    random_state : int, RandomState, Generator or None, default=0
        The seed. The training rows do not depend on `n_test`.

    Returns
    -------
    Bunch
        As from `fetch_variation`, but `generated` is True.

    Examples
    --------
    >>> data = make_variation("convex", n_train=8, n_test=4)
    >>> data.X_train.shape, data.n_validation, data.generated
    ((8, 784), 2, True)
    """
    task = find_task(name)
    n_train = task.n_train if n_train is None else check_count(n_train, "n_train", 1)
    n_rows, rng = n_train + check_count(n_test, "n_test", 0), make_generator(random_state)
    check_size("the images", (n_rows, SIDE * SIDE), "ask for fewer rows")
    draw = _recipe(name, n_rows, digits, rng)
    X, y = np.empty((n_rows, SIDE * SIDE), np.float32), np.empty(n_rows, np.intp)
    for row in range(n_rows):
        image, y[row] = draw(row)
        X[row] = image.ravel()
    return Bunch(
        X_train=X[:n_train],
        y_train=y[:n_train],
        X_test=X[n_train:],
        y_test=y[n_train:],
        n_validation=n_train * task.n_validation // task.n_train,
        generated=True,
    )


def _recipe(
    name: str, n_rows: int, digits: Any, rng: np.random.Generator
) -> Callable[[int], tuple[Image, int]]:
    """A function from a row's number to its image and label."""
    photographs = _photographs() if name.endswith(("-im", "-image")) else []

    def filled_rectangle(_: int) -> tuple[Image, int]:
        inside, label = _shapes.filled_rectangle(rng)
        return np.where(inside, _patch(photographs, rng), _patch(photographs, rng)), label

    def digit(row: int) -> tuple[Image, int]:
        image = images[row]
        if name.startswith("rot"):
            angle = rng.uniform(0, 360)
            image = ndimage.rotate(image, angle, reshape=False, order=1).clip(0, 1)
        if name == "back-rand":
            image = np.maximum(image, rng.integers(256, size=image.shape) / 255)
        elif photographs:
            image = np.maximum(image, _patch(photographs, rng))
        return image, labels[row]

    match name:
        case "convex":
            return lambda _: _shapes.convex_or_not(rng)
        case "rectangles":
            return lambda _: _shapes.outlined_rectangle(rng)
        case "rectangles-im":
            return filled_rectangle
    images, labels = _check_digits(digits, n_rows)
    return digit


def _check_digits(digits: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    if digits is None:
        mnist = fetch_mnist()
        digits = np.vstack([mnist.X_train, mnist.X_test]), np.hstack([mnist.y_train, mnist.y_test])
    images, labels = map(np.asarray, digits)
    if images.shape[1:] not in [(SIDE * SIDE,), (SIDE, SIDE)] or labels.shape != images.shape[:1]:
        raise ValueError("digits must be a pair: images of 784 pixels, and a label for each")
    if len(images) < n_rows:
        raise ValueError(f"{n_rows:,} rows need as many digits, not {len(images):,}; lower n_test")
    if labels.dtype.kind not in "iu" or not 0 <= images.min() <= images.max() <= 1:
        raise ValueError("digits must have integer labels, and pixels scaled to [0, 1]")
    return images[:n_rows].reshape(-1, SIDE, SIDE).astype(np.float32), labels


def _photographs() -> list[Image]:
    """scikit-learn's two sample photographs in grey. The originals drew on twenty."""
    from sklearn.datasets import load_sample_images

    return [(image @ _LUMINANCE).clip(0, 1) for image in load_sample_images().images]


def _patch(photographs: list[Image], rng: np.random.Generator) -> Image:
    def draw() -> Image:
        photograph = photographs[rng.integers(len(photographs))]
        top, left = rng.integers(np.array(photograph.shape) - SIDE + 1)
        return photograph[top : top + SIDE, left : left + SIDE]

    return _shapes.first(draw, lambda patch: patch.std() >= _LEAST_PATCH_DEVIATION)
