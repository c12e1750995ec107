"""The three corruptions of test images in Mansanet et al. (2015)."""

import math
from typing import Any, Literal, get_args

import numpy as np

from .._data.rows import Rows
from .._estimators.checks import Seed, make_generator
from .._linalg.arrays import Array, blocks, check_size
from .._linalg.products import dense

ImageNoise = Literal["random", "border", "block"]

_SHARES, _BORDER_WIDTH = {"random": 0.1, "block": 1 / 16}, 2


def add_noise(
    X: Any, kind: ImageNoise, *, share: float | None = None, random_state: Seed = 0
) -> Array:
    """A copy of some square images, with some of their pixels set to 1.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, side * side)
        Pixels in [0, 1].
    kind : {"random", "border", "block"}
        A random tenth of each image's pixels; the outer two pixels all round; or a square of a
        quarter of the side, at a random place wholly inside. Sizes are rounded.
    share : float, optional
        Of the pixels, for random noise or a block of another size.
    random_state : int, RandomState, Generator or None, default=0

    Returns
    -------
    ndarray of the shape of `X`
        float32 if `X` is, and otherwise float64.

    Examples
    --------
    >>> add_noise(np.zeros((2, 784)), "block").sum(axis=1)
    array([49., 49.])
    """
    if kind not in get_args(ImageNoise):
        raise ValueError(f"kind is {kind!r}; choose from {get_args(ImageNoise)}")
    if share is not None and not (kind in _SHARES and 0 < share <= 1):
        raise ValueError(f"share is {share!r}; give one in (0, 1], for random noise or a block")
    share = share or _SHARES.get(kind, 0)
    data, rng = Rows.check(X, "add_noise"), make_generator(random_state)
    n_images, n_pixels = data.shape
    if (side := math.isqrt(n_pixels)) ** 2 != n_pixels:
        raise ValueError(f"X has {n_pixels} columns; give square grey images, one in each row")
    check_size("the noisy images", data.shape, "corrupt fewer at a time")
    noisy = data.map(dense, (n_pixels,))
    if noisy.min() < 0 or noisy.max() > 1:
        raise ValueError(
            f"X holds values from {noisy.min():g} to {noisy.max():g}, but noise turns a pixel on "
            f"by setting it to 1; scale X to [0, 1]"
        )
    for rows in blocks(n_images, n_pixels):
        np.putmask(noisy[rows], _pixels(kind, share, rows.stop - rows.start, side, rng), 1)
    return noisy


def _pixels(
    kind: ImageNoise, share: float, n_images: int, side: int, rng: np.random.Generator
) -> Any:
    """Which pixels to turn on, as booleans of shape (n_images, side * side)."""
    places = np.arange(side)
    if kind == "random":
        on = np.arange(side * side) < round(share * side * side)
        return rng.permuted(np.tile(on, (n_images, 1)), axis=1)
    if kind == "border":
        is_edge = np.minimum(places, places[::-1]) < _BORDER_WIDTH
        return np.tile((is_edge[:, None] | is_edge).ravel(), (n_images, 1))
    size = max(1, round(side * math.sqrt(share)))
    corners = rng.integers(side - size + 1, size=(2, n_images, 1))
    rows, columns = (places >= corners) & (places < corners + size)
    return (rows[:, :, None] & columns[:, None]).reshape(n_images, -1)
