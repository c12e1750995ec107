"""The blocks that add variables, with a logit for each binary one and for each other's states."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...._checks import Shape, as_real_array, first_index
from ...._kernels.numerics.arrays import Floats
from ..arrays import Parameters
from ..beliefs import Beliefs
from ..naming.alignment import Axis, aligned
from ..naming.domain import Domain
from ..naming.names import Listed, listed, require_order
from ..naming.variables import Variables, axes_over
from .block import Block, Place, require_below_infinity, spread


@dataclass(slots=True, eq=False)
class Unary(Block):
    """Variables of either kind. Their logits lie together."""

    def axes(self, names: Variables) -> list[Axis]:
        """The variables, and then the states if they are categorical."""
        axes = axes_over(names.names_of(self.members.ravel()), self.members.shape)
        return (
            [*axes, Axis("states", self.domain.keys())] if isinstance(self, Categorical) else axes
        )

    def write(self, value: Floats, batch: Shape, place: Place, target: Parameters) -> None:
        """Put the logits in their place."""
        if size := self.parameters.size:
            target.logits[:, place.start : place.start + size] = self.as_rows(value, batch)

    def belief(self, beliefs: Beliefs, place: Place) -> Floats:
        """The marginals."""
        return beliefs.logits[:, place.start : place.start + self.parameters.size].copy()


@dataclass(slots=True, eq=False)
class Binary(Unary):
    """Binary variables, with a logit each."""

    @classmethod
    def add(cls, variables: Variables, names: Iterable[Hashable], logits: ArrayLike) -> Self:
        """Check new variables, and add their names."""
        shape = _shape_of(names, flat := listed(names))
        values = aligned(logits, "logits", lambda: axes_over(flat, shape, names))
        values = _without_nan(spread(values, shape, "logits", "names"))
        if np.ndim(logits):
            require_order(names)
        start = variables.size
        variables.extend(flat)
        members = np.arange(start, variables.size, dtype=np.int32).reshape(values.shape)
        return cls("unary", members, values)

    def check(self, value: Any) -> tuple[Floats, Shape]:
        """Check new logits."""
        logits = _without_nan(spread(value, self.shape, "logits", "names", has_batch=True))
        return logits, self.batch_of(logits)


@dataclass(slots=True, eq=False)
class Categorical(Unary):
    """Variables with the same states, and a logit for each state."""

    domain: Domain

    @classmethod
    def add(
        cls,
        variables: Variables,
        names: Iterable[Hashable],
        logits: ArrayLike,
        states: Iterable[Hashable] | None,
    ) -> Self:
        """Check new variables, and add their names."""
        shape = _shape_of(names, flat := listed(names))
        domain = None if states is None else Domain.labelled(states)

        def axes() -> list[Axis]:
            keys = (domain or Domain(np.shape(logits)[-1])).keys()
            return [*axes_over(flat, shape, names), Axis("states", keys)]

        array = as_real_array(aligned(logits, "logits", axes), "logits")
        if array.ndim == 0 or array.shape[-1] == 0:
            raise ValueError(
                f"logits has shape {array.shape}, but needs a last axis over the states; "
                f"for S states that are equally likely, pass np.zeros(S)"
            )
        if array.ndim > 1:
            require_order(names)
        domain = domain or Domain(array.shape[-1])
        if domain.size != array.shape[-1]:
            raise ValueError(
                f"states has {domain.size} labels, but the last axis of logits needs "
                f"{array.shape[-1]} different labels; give one for each state"
            )
        values = spread(array, (*shape, domain.size), "logits", "names and states")
        require_below_infinity(values, "logits", "forbid a state")
        start = variables.size
        variables.extend_categorical(flat, domain)
        members = np.arange(start, variables.size, dtype=np.int32).reshape(shape)
        return cls("categorical", members, values, domain)

    def check(self, value: Any) -> tuple[Floats, Shape]:
        """Check new logits."""
        logits = spread(value, self.shape, "logits", "names and states", has_batch=True)
        require_below_infinity(logits, "logits", "forbid a state")
        return logits, self.batch_of(logits)


def _shape_of(names: Iterable[Hashable], flat: Listed) -> Shape:
    return tuple(getattr(names, "shape", (len(flat),)))


def _without_nan(logits: Floats) -> Floats:
    if np.isnan(logits).any():
        raise ValueError(
            f"logits contain NaN, first at {first_index(np.isnan(logits))}; "
            f"to fix a variable off, use -inf"
        )
    return logits
