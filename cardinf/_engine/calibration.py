"""Finding the logits that give wanted marginals.

They minimise the convex function log Z(x) - target·x, whose gradient is the marginals' error
and whose Hessian is the covariance. The method is Newton-CG with Levenberg-Marquardt damping. Its
line search tests the slope alone, since near the minimum the changes of log Z are below rounding.
"""

import numpy as np

from .._checks import broadcast, first_index, frozen_copy
from .._kernels.common.rows import Cotangents
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._potentials import Bounds, batch_shape_of, exactly
from .._runtime.memory import allocate
from .batch import allowed_counts, dense_tables, make_batch, with_logits
from .engine import Engine

FROM_SIZES = "cardinf.stats.inclusion_probabilities(sizes, n) makes a target from any sizes"
_NOT_WHOLE = (
    "pass the potential between({}, {}) to let the count vary, or make the sum whole, as "
    "cardinf.stats.inclusion_probabilities(sizes, n) does for a whole n"
)
_ALLOW_MORE = "change it or allow more counts"

_TOLERANCE = 1e-10
_SINGLE_TOLERANCE, _ROUNDED_TOLERANCE = 1e-6, 8e-6  # before and after rounding the logits
_AIM = 1e-12  # the search goes on past the tolerance, while it makes progress
_MASK = -1e3  # a count whose potential is so far below the target count's is treated as masked
_TOO_COARSE = 1e12  # logits this large are spaced far wider than any tolerance
_MAX_NEWTON_STEPS = 1000
_MAX_CONJUGATE_STEPS = 50
_MAX_LINE_STEPS = 60
_FIRST_DAMPING_SCALE = 0.125
_LEAST_DAMPING = 1e-14
_FIRST_MOVE = 4.0  # of any logit; the line search lengthens it where it can


def logit(p: Floats) -> Floats:
    """log(p / (1 - p)) in float64."""
    p = p.astype(np.float64)
    return np.log(p) - np.log1p(-p)


def calibrate(
    target: Floats, potential: Bounds | Floats | None, method: str
) -> tuple[Floats, Bounds | Floats]:
    """Return logits with these marginals, and the potential that they go with.

    The logits have the target's dtype, unless rounding to it would move the marginals too far.
    """
    n = target.shape[-1]
    tolerance = _SINGLE_TOLERANCE if target.dtype == np.float32 else _TOLERANCE * max(1, n / 1e4)
    is_default = potential is None
    if potential is None:
        potential = exactly(np.rint(target.sum(axis=-1, dtype=np.float64)))
    shape = broadcast(target=target.shape[:-1], potential=batch_shape_of(potential))
    start = frozen_copy(logit(target), np.float64, "target")
    engine = Engine(make_batch(start, potential, shape), shape, method)
    out = allocate((engine.n_rows, n), np.float64, "the logits")
    errors, dtype = np.zeros(engine.n_rows), target.dtype
    targets = np.broadcast_to(target, (*shape, n))
    for rows, piece in engine.in_pieces():
        wanted = targets[np.unravel_index(rows, shape) if shape else None].astype(np.float64)
        reachable, errors[rows] = _without_rounding(piece, wanted, tolerance)
        if (errors > tolerance).any():
            index = first_index(errors.reshape(shape) > tolerance)
            total = targets[index].sum(dtype=np.float64)
            cure = _NOT_WHOLE.format(int(total), int(total) + 1) if is_default else _ALLOW_MORE
            raise ValueError(
                f"target{list(index) or ''} is unattainable: it sums to {total:.15g}, and no "
                f"mixture of the allowed counts has these marginals; {cure}"
            )
        out[rows], marginals = _solve(piece, reachable)
        errors[rows] = np.abs(marginals - wanted).max(axis=1, initial=0.0)
        if dtype == np.float32:
            rounded = _at(piece, np.arange(piece.n_rows), out[rows].astype(dtype).astype(float))
            if np.abs(rounded.solve("marginals") - wanted).max(initial=0.0) > _ROUNDED_TOLERANCE:
                dtype = out.dtype
    if not (errors <= tolerance).all():
        raise ValueError(
            f"target is too near the edge of what the potential allows: the closest marginals "
            f"found are {errors.max():.1e} off; move it inwards or allow more counts"
        )
    return out.reshape(*shape, n).astype(dtype, copy=False), potential


def _without_rounding(engine: Engine, target: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The nearest attainable targets and their distances, with no masked count where possible.

    A sum that is rounded towards a masked count would need logits as huge as the mask.
    """
    allowed, tables = allowed_counts(engine.batch), dense_tables(engine.batch)
    nearest = np.rint(target.sum(axis=1, keepdims=True)).astype(np.int64)
    is_unmasked = tables >= np.take_along_axis(tables, nearest, axis=1) + _MASK
    moved, distance = _nearest_attainable(allowed & is_unmasked, target)
    far = distance > tolerance / 2
    moved[far], distance[far] = _nearest_attainable(allowed[far], target[far])
    return moved, distance


def _nearest_attainable(allowed: Flags, target: Floats) -> tuple[Floats, Floats]:
    """Move each row's sum into the allowed range. Also return its distance from the attainable.

    The i largest marginals add up to at most E[min(count, i)], which is greatest when the count
    takes only the two allowed values on either side of its mean.
    """
    counts = np.arange(allowed.shape[1], dtype=np.float64)
    mean = target.sum(axis=1, keepdims=True)
    below = np.where(allowed & (counts <= mean), counts, -np.inf).max(axis=1, keepdims=True)
    above = np.where(allowed & (counts >= mean), counts, np.inf).min(axis=1, keepdims=True)
    is_feasible = np.count_nonzero(allowed, axis=1, keepdims=True) > 0
    below = np.where(is_feasible, np.where(below > -np.inf, below, above), mean)
    above = np.where(above < np.inf, above, below)
    reachable_mean = np.clip(mean, below, above)

    room = target * (1 - target)
    move = (reachable_mean - mean) * room / np.maximum(room.sum(axis=1, keepdims=True), 1e-300)
    moved = np.clip(target + move, target / 2, (1 + target) / 2)
    weight = (reachable_mean - below) / np.maximum(above - below, 1.0)
    sizes = counts[1:]
    limits = (1 - weight) * np.minimum(below, sizes) + weight * np.minimum(above, sizes)
    overshoot = (np.cumsum(-np.sort(-moved), axis=1) - limits) / sizes
    distance = np.maximum(np.abs(move), overshoot).max(axis=1, initial=0.0)
    return moved, np.where(is_feasible[:, 0], distance, np.inf)


def _at(engine: Engine, rows: Integers, logits: Floats) -> Engine:
    some = engine.select(rows)
    return some.with_batch(with_logits(some.batch, logits))


def _dot(a: Floats, b: Floats) -> Floats:
    products: Floats = (a * b).sum(axis=1, keepdims=True)
    return products


def _solve(engine: Engine, target: Floats) -> tuple[Floats, Floats]:
    """The logits closest to the target that the search finds, and their marginals."""
    x, marginals = engine.batch.logits.copy(), engine.solve("marginals")
    rows, previous = np.arange(engine.n_rows), np.full(engine.n_rows, np.inf)
    damping_scale = np.full((engine.n_rows, 1), _FIRST_DAMPING_SCALE)
    for _ in range(_MAX_NEWTON_STEPS):
        error = np.abs(marginals[rows] - target[rows]).max(axis=1, initial=0.0)
        has_stalled = (error < _TOLERANCE / 2) & (error > 0.9 * previous)
        has_diverged = np.abs(x[rows]).min(axis=1, initial=np.inf) > _TOO_COARSE
        goes_on = (error > _AIM) & ~has_stalled & ~has_diverged
        rows, previous = rows[goes_on], error[goes_on]
        if not rows.size:
            break
        here = _at(engine, rows, x[rows])
        direction = _newton_direction(here, marginals[rows], target[rows], damping_scale[rows])
        length, marginals[rows] = _line_search(here, marginals[rows], target[rows], direction)
        x[rows] += length * direction
        damping_scale[rows] = np.clip(
            damping_scale[rows] * np.where(length < 1, 4.0, 0.5), 0.01, 1.0
        )
    return x, marginals


def _newton_direction(
    engine: Engine, marginals: Floats, target: Floats, damping_scale: Floats
) -> Floats:
    """Solve (Cov + damping)·step = target - marginals by preconditioned conjugate gradients."""
    residual, variance = target - marginals, marginals * (1 - marginals)
    # Cov is singular where the count is fixed, and vanishes for saturated units. Damping that
    # fades with the error keeps the steps of both short.
    error = np.abs(residual)
    damping = damping_scale * (error + variance * error.max(axis=1, keepdims=True)) + _LEAST_DAMPING
    scale = variance + damping
    step, direction = np.zeros_like(residual), residual / scale
    size = _dot(residual, direction)
    small_enough = np.maximum(1e-4 * size, 1e-4 * _AIM**2)
    rows = np.arange(engine.n_rows)
    for _ in range(_MAX_CONJUGATE_STEPS):
        along = frozen_copy(direction[rows], np.float64, "the direction")
        g = Cotangents(along, np.arange(rows.size))
        product = engine.select(rows).solve("logit_gradients", g=g) + damping[rows] * along
        length = size[rows] / np.maximum(_dot(along, product), _dot(along, damping[rows] * along))
        step[rows] += length * along
        residual[rows] -= length * product
        scaled = residual[rows] / scale[rows]
        new_size = _dot(residual[rows], scaled)
        direction[rows], size[rows] = scaled + new_size / size[rows] * along, new_size
        if not (rows := rows[(new_size > small_enough[rows])[:, 0]]).size:
            break
    return step


def _line_search(
    engine: Engine, marginals: Floats, target: Floats, direction: Floats
) -> tuple[Floats, Floats]:
    """Bisect for a step that halves the slope (Wolfe's condition). Return it and its marginals."""
    first_slope = np.abs(_dot(marginals - target, direction))
    trial = _FIRST_MOVE / np.maximum(np.abs(direction).max(axis=1, keepdims=True), _FIRST_MOVE)
    length, too_short, too_long = trial.copy(), np.zeros_like(trial), np.full_like(trial, np.inf)
    x, rows = engine.batch.logits, np.arange(engine.n_rows)
    for _ in range(_MAX_LINE_STEPS):
        length[rows] = trial[rows]
        marginals[rows] = _at(engine, rows, x[rows] + length[rows] * direction[rows]).solve(
            "marginals"
        )
        error = marginals[rows] - target[rows]
        slope = _dot(error, direction[rows])
        too_short[rows] = np.where(slope < 0, length[rows], too_short[rows])
        too_long[rows] = np.where(slope > 0, length[rows], too_long[rows])
        trial = np.where(too_long < np.inf, (too_short + too_long) / 2, 2 * length)
        is_steep = (np.abs(slope) > first_slope[rows] / 2)[:, 0]
        if not (rows := rows[is_steep & (np.abs(error).max(axis=1) > _TOLERANCE / 2)]).size:
            break
    return length, marginals
