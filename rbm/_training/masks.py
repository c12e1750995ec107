"""Mask selective regularisation (Mansanet et al. 2015): the masks, and each unit's choice."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.forks import delaying_forks

from .._data.rows import Average, Rows
from .._linalg.arrays import Array, Indices, blocks

MOST_FEATURES = 20_000
# An input that varies less than this is constant. Saturated upper layers do, but not exactly.
_LEAST_DEVIATION = 1e-6
# With fewer rows at a time, moving an n_features² matrix would cost more than the arithmetic.
_LEAST_ROWS = 1024


@dataclass(frozen=True)
class Moments:
    """Running sums of v - origin, which give the inputs' correlations.

    The origin lies near the means, so that an offset cancels no digits.
    """

    n_rows: float  # or their total weight
    origin: Array
    sums: Array
    products: Array

    @classmethod
    def of(cls, data: Rows, seen: Average, earlier: "Moments | None") -> "Moments":
        """The moments of the data together with any earlier ones, whose joint average is `seen`."""
        parts = data.each(functools.partial(_sums_about, origin := _origin(seen)))
        n_rows, *arrays = next(parts)
        sums, products = (np.require(part, requirements="W") for part in arrays)
        earlier = earlier and earlier.centred(seen)  # a copy, made once the sums' scratch is free
        before = [] if earlier is None else [(earlier.n_rows, earlier.sums, earlier.products)]
        for more_rows, more_sums, more_products in itertools.chain(parts, before):
            n_rows += more_rows
            sums += more_sums
            products += more_products
        return cls(n_rows, origin, sums, products)

    def centred(self, seen: Average) -> "Moments":
        """The same rows, about the origin that suits this average."""
        origin = _origin(seen)
        if not (shift := origin - self.origin).any():
            return self
        sums, products = self.sums - self.n_rows * shift, self.products.copy()
        for rows in blocks(len(sums), len(sums)):
            products[rows] -= np.outer(self.sums[rows], shift) + np.outer(shift[rows], sums)
        return Moments(self.n_rows, origin, sums, products)

    def times(self, weight: float) -> "Moments":
        """The same rows, each counted so often."""
        if weight == 1:
            return self
        return Moments(
            weight * self.n_rows, self.origin, weight * self.sums, weight * self.products
        )

    def masks(self, alpha: float, spans: Array | float) -> NDArray[np.bool_]:
        """For each input, the fewest inputs that hold more than `alpha` of its correlation."""
        n_features, n = len(self.sums), self.n_rows
        spreads = np.sqrt(np.maximum(n * self.products.diagonal() - self.sums**2, 0))
        varying = np.flatnonzero(spreads > n * _LEAST_DEVIATION * spans)
        masks = np.zeros((n_features, n_features), np.bool_)
        for block in blocks(varying.size, n_features):
            rows = varying[block, None]
            scatter = n * self.products[rows, varying] - self.sums[rows] * self.sums[varying]
            strengths = np.minimum(np.abs(scatter) / (spreads[rows] * spreads[varying]), 1)
            strengths[rows == varying] = 1
            order = np.argsort(-strengths, axis=1, kind="stable")
            shares = np.take_along_axis(strengths, order, axis=1).cumsum(axis=1)
            last = np.sum(shares <= alpha * shares[:, -1:], axis=1, keepdims=True)
            masks[rows, varying[order]] = np.arange(varying.size) <= last
        return masks


def _origin(seen: Average) -> Array:
    """Whole numbers where they are near enough, which makes the sums of binary data exact."""
    whole = np.rint(seen.means)
    return np.where(np.square(whole - seen.means) <= 2 * seen.variances, whole, seen.means)


def _sums_about(origin: Array, data: Rows) -> tuple[float, Array, Array]:
    n_rows, sums, products = 0.0, np.zeros(origin.shape), np.zeros(2 * origin.shape)
    for rows, weights in data.weighted_blocks(least=_LEAST_ROWS):
        shifted, n_rows = data[rows] - origin, n_rows + float(weights.sum())
        with delaying_forks:
            sums += weights @ shifted
            shifted *= np.sqrt(weights)[:, None]
            products += shifted.T @ shifted
    return n_rows, sums, products


@dataclass(frozen=True)
class Topology:
    """The set of masks, and the one that each hidden unit has chosen."""

    moments: Moments
    masks: NDArray[np.bool_]
    index: Indices

    @classmethod
    def learn(
        cls, moments: Moments, alpha: float, spans: Array | float, weights: Array
    ) -> "Topology":
        """Build the masks, and let every unit choose. The weights read features over `spans`."""
        masks = moments.masks(alpha, spans)
        return cls(moments, masks, best_masks(masks, weights))

    @ignoring_float_errors
    def reselect(self, weights: Array, chance: float, rng: np.random.Generator) -> "Topology":
        """Let each unit choose again with this chance."""
        units = np.flatnonzero(rng.random(len(self.index)) < chance)
        index = self.index.copy()
        index[units] = best_masks(self.masks, weights[:, units])
        return replace(self, index=index)

    def in_use(self) -> "Topology":
        """Only what `inside` needs, to send to workers."""
        used, index = np.unique(self.index, return_inverse=True)
        nothing = np.empty(0)
        return Topology(Moments(0, nothing, nothing, nothing), self.masks[used], index)

    def inside(self) -> NDArray[np.bool_]:
        """Which weights lie inside their unit's mask, (visible, hidden)."""
        return np.ascontiguousarray(self.masks[self.index].T)


@delaying_forks
def best_masks(masks: NDArray[np.bool_], weights: Array) -> Indices:
    """For each column of weights, the mask whose mean w² inside most exceeds that outside."""
    n_features, squares = len(masks), np.square(weights)
    totals = squares.sum(axis=0)
    scores = np.empty(squares.shape, squares.dtype)
    for rows in blocks(n_features, n_features):
        inside = masks[rows].astype(squares.dtype) @ squares
        areas = masks[rows].sum(axis=1, keepdims=True)
        outside = np.where(areas < n_features, totals - inside, 0)
        contrast = inside / np.maximum(areas, 1) - outside / np.maximum(n_features - areas, 1)
        scores[rows] = np.where(areas > 0, contrast, -np.inf)
    # BLAS may round equal rows differently, so repeats of a mask are ruled out by hand.
    _, firsts = np.unique(np.packbits(masks, axis=1).view(f"V{-(-n_features // 8)}"), True)
    firsts.sort()
    index: Indices = firsts[scores[firsts].argmax(axis=0)]
    return index
