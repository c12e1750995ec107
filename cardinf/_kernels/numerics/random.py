"""Counter-based random numbers (SplitMix64; Steele, Lea and Flood 2014).

Each row and draw has a stream of its own, so no result depends on how work is shared out.
"""

import numpy as np

from ..._runtime.compiler import inline, routine
from .arrays import Integers

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_BITS_OF_ONE = np.uint64(0x3FF0000000000000)


@inline
def _bits(stream: np.uint64, position: int) -> np.uint64:
    z = stream + np.uint64(position + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST_MULTIPLIER
    z = (z ^ (z >> np.uint64(27))) * _SECOND_MULTIPLIER
    return z ^ (z >> np.uint64(31))


@inline
def stream_of(key: np.uint64, row: int, draw: int) -> np.uint64:
    """The stream for one draw of one row."""
    return _bits(_bits(key, row), draw)


@inline
def uniform(stream: np.uint64, position: int) -> float:
    """The stream's number at a position, in [0, 1)."""
    fraction = _bits(stream, position) >> np.uint64(12)
    return float(np.uint64(fraction | _BITS_OF_ONE).view(np.float64) - 1.0)


@routine
def fill_bits(stream: np.uint64, position: int, out: Integers) -> None:
    """Write the stream's 64 bits at each position from this one on."""
    for i in range(out.size):
        out[i] = _bits(stream, position + i)


def skip_rows(key: np.uint64, n_rows: int) -> np.uint64:
    """For Python: the key whose row 0 has the streams of this key's row `n_rows`."""
    return np.uint64((int(key) + n_rows * int(_STEP)) % 2**64)


def key_from(rng: "np.random.Generator") -> np.uint64:
    """For Python: a generator's next 64 bits. The default kind gives them raw, far sooner."""
    if type(source := rng.bit_generator) is np.random.PCG64:
        return np.uint64(source.random_raw())
    return np.uint64(rng.integers(2**64, dtype=np.uint64))
