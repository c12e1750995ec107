"""Checking what is observed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._checks import broadcast
from ...._kernels.numerics.arrays import Integers
from ...._runtime.memory import require_memory
from .alignment import Axis, aligned, indexes_of
from .domain import UNKNOWN
from .names import has_masked_entries
from .variables import Variables


def check_evidence(
    names: Variables, evidence: Mapping[Any, Any] | None
) -> tuple[Integers, Integers, Axis]:
    """The observed variables, their states with any batch axes first, and the labels of the cases.

    The first Series among the values sets the order of the cases.
    """
    if evidence is not None and not hasattr(evidence, "items"):
        raise ValueError(
            f"evidence must map names to values, as in {{'a': 1}}, not be a "
            f"{type(evidence).__name__}"
        )
    items = [] if evidence is None else list(evidence.items())
    observed = names.scope([name for name, _ in items])
    states = names.states_called(observed, (value for _, value in items))
    if not (batched := {f"evidence[{items[i][0]!r}]": i for i in np.flatnonzero(states < 0)}):
        return observed, states, Axis()
    indexes = [own for i in batched.values() if len(own := indexes_of(items[i][1])) == 1]
    cases = Axis("cases", [list(own) for (own,) in indexes[:1]])
    arrays = {
        title: _batch_of(names, observed[i], aligned(items[i][1], title, lambda: [cases]))
        for title, i in batched.items()
    }
    shape = broadcast(**{title: array.shape for title, array in arrays.items()})
    require_memory(4 * math.prod(shape) * observed.size, "the evidence")
    batch = np.tile(states, (*shape, 1))
    for title, i in batched.items():
        batch[..., i] = arrays[title]
    return observed, batch, cases


def _batch_of(names: Variables, variable: int, value: Any) -> Integers:
    """The states in an array of one variable's values."""
    if any(map(has_masked_entries, value if isinstance(value, list | tuple) else [value])):
        raise ValueError(
            f"evidence for {names.name_of(variable)} has masked entries, but a batch observes "
            f"the same variables in every case; ask about the cases that lack it separately"
        )
    # A list may mix numbers with text, which a plain array would turn to text.
    array: NDArray[Any] = np.asarray(value, object if isinstance(value, list | tuple) else None)
    places: Any = slice(None)
    if array.dtype != object:
        distinct, places = np.unique(array.ravel(), return_inverse=True)
    values = (array.ravel() if array.dtype == object else distinct).tolist()
    states = names.states_called(np.full(len(values), variable), values)
    if (unknown := np.flatnonzero(states == UNKNOWN)).size:
        raise ValueError(
            f"evidence for {names.name_of(variable)} must be "
            f"{names.domain_of(variable).describe()}, not {values[unknown[0]]!r}; "
            f"leave it out if unknown"
        )
    return np.reshape(states[places], array.shape)
