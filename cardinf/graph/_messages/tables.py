"""The messages of table factors, all found in two passes that eliminate one variable at a time.

The partial results form a *pyramid*. Each level is the table over the first few variables, with the
others and their cavities summed out: the whole table first, and the normaliser last. No cavity is
ever subtracted, so huge ones cost no accuracy.
"""

import math

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.random import stream_of, uniform
from ..._runtime.compiler import inline, kernel, routine
from .._model.arrays import Factors, Messages, log_weights, scope_of
from .draws import Descent, condition, wants
from .links import Sweep, gather
from .vectors import Vectors, absorb_vectors, gather_vectors, log_total


@inline
def _build(
    factors: Factors, a: int, sizes: Integers, cavities: Floats, maximise: bool, pyramid: Floats
) -> int:
    """Fill a table's pyramid, and return where its normaliser lies."""
    scope, width, at, level = scope_of(factors, a), 1, 0, 0
    for v in scope:
        width, at = width * sizes[v], at + sizes[v]
    for i in range(width):
        pyramid[i] = factors.values[factors.offsets[a] + i]
    for j in range(scope.size - 1, -1, -1):
        size, above = sizes[scope[j]], level + width
        at, width = at - size, 0
        while level < above:
            pyramid[above + width] = log_total(pyramid, level, 1, size, cavities[at:], maximise)
            level, width = level + size, width + 1
    return level


@inline
def _write_messages(
    scope: Integers, sizes: Integers, buffers: Floats, maximise: bool, pyramid: Floats, level: int
) -> None:
    """Sum each level's earlier variables out, in place. That leaves its last one's message."""
    width = 1
    for j in range(scope.size):
        width *= sizes[scope[j]]
        level, at = level - width, 0
        for earlier in range(j):
            size, stride, cavity = sizes[scope[earlier]], 1, buffers[0][at:]
            for later in range(earlier + 1, j + 1):
                stride *= sizes[scope[later]]
            for i in range(level, level + stride):
                pyramid[i] = log_total(pyramid, i, stride, size, cavity, maximise)
            at += size
        for state in range(sizes[scope[j]]):
            buffers[1, at + state] = pyramid[level + state]


@kernel
def measure(factors: Factors, tables: Integers, sizes: Integers, out: Integers) -> None:
    """Write how many entries each table's pyramid has."""
    for i, a in enumerate(tables):
        width = out[i] = 1
        for v in scope_of(factors, a):
            width *= sizes[v]
            out[i] += width


@kernel
def send(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
    vectors: Vectors,
    pyramid: Floats,
) -> None:
    """Update tables one after another."""
    sizes = vectors.states.sizes
    for a in order:
        is_done = False
        while not is_done:
            gather_vectors(factors, a, messages, vectors, buffers[0])
            top = _build(factors, a, sizes, buffers[0], sweep.maximise, pyramid)
            _write_messages(scope_of(factors, a), sizes, buffers, sweep.maximise, pyramid, top)
            log_z = pyramid[top]
            is_done = absorb_vectors(factors, a, messages, vectors, sweep, buffers, log_z, report)


@kernel
def beliefs(
    factors: Factors,
    chosen: Integers,
    messages: Messages,
    vectors: Vectors,
    cavities: Floats,
    out: Floats,
) -> None:
    """Normalise tables of one size, times the cavities of their variables."""
    for i, a in enumerate(chosen):
        gather_vectors(factors, a, messages, vectors, cavities)
        joint, stride, at, best, total = out[i], out.shape[1], 0, -math.inf, 0.0
        for entry in range(joint.size):
            joint[entry] = factors.values[factors.offsets[a] + entry]
        for v in scope_of(factors, a):
            size = vectors.states.sizes[v]
            stride //= size
            for entry in range(joint.size):
                joint[entry] += cavities[at + entry // stride % size]
            at += size
        for score in joint:
            best = max(best, score)
        for entry in range(joint.size):
            joint[entry] = math.exp(joint[entry] - best)
            total += joint[entry]
        for entry in range(joint.size):
            joint[entry] /= total


@routine
def _to_chances(cavities: Floats, k: int, maximise: bool, pyramid: Floats) -> None:
    """For binary variables, replace each entry with the chance that the next variable is on."""
    for j in range(k):
        level, below = (2 << k) - (2 << j), (2 << k) - (4 << j)
        for i in range(1 << j):
            off = pyramid[below + 2 * i] + cavities[2 * j]
            on = pyramid[below + 2 * i + 1] + cavities[2 * j + 1]
            # Ties go to off.
            pyramid[level + i] = (on > off) * 1.0 if maximise else math.exp(on - pyramid[level + i])


@kernel
def decode(
    factors: Factors,
    order: Integers,
    messages: Messages,
    draws: Descent,
    buffers: Floats,
    vectors: Vectors,
    pyramid: Floats,
) -> None:
    """Draw or choose each table's variables, which are binary, given its parent."""
    for a in order:
        scope, k = scope_of(factors, a), gather(factors, a, messages, buffers[1])
        for value in range(2):
            if not condition(factors, a, draws, value, buffers[1]):
                continue
            for j in range(k):
                buffers[0, 2 * j], buffers[0, 2 * j + 1] = log_weights(buffers[1, j])
            _build(factors, a, vectors.states.sizes, buffers[0], draws.maximise, pyramid)
            _to_chances(buffers[0], k, draws.maximise, pyramid)
            for draw in range(draws.states.shape[1]):
                if wants(factors, a, draws, value, draw):
                    stream, i = stream_of(draws.key, a, draw), 0
                    for j in range(k):
                        i = 2 * i + (uniform(stream, j) < pyramid[(2 << k) - (2 << j) + i])
                        draws.states[scope[j], draw] = i & 1
