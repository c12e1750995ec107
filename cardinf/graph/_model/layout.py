"""Flattening a graph's blocks into the arrays that kernels take."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.lazy import lazy
from ..._runtime.memory import require_memory
from .arrays import ANY_STATE, FREE, NO_SLOTS, Factors, Parameters, States, running_starts
from .blocks import edges
from .blocks.block import Block, Handle, Place
from .blocks.counts import Count
from .blocks.edges import Edges
from .blocks.tables import Tables
from .blocks.unary import Binary, Categorical, Unary
from .colouring import colour
from .naming.variables import Variables

_Kind = TypeVar("_Kind", bound=Block)
_BYTES_PER_LINK = 96  # at the peak of propagation; a contraction makes its own estimate


class Layout:
    """A graph as flat arrays. It is a snapshot, which later additions do not change.

    Attributes
    ----------
    names, n_variables : the variables; `names` may have grown since
    blocks, places : each handle's block, and where it lies
    factors, n_edges : all the factors, and how many of them are edges
    has_repeated_pairs : whether any of those stands for several that were added
    parameters : those that the blocks were added with, as one row with no variable fixed
    """

    def __init__(self, names: Variables, blocks: Mapping[Handle, Block]) -> None:
        self.names, self.blocks = names, dict(blocks)
        self.n_variables = sum(b.members.size for b in blocks.values() if isinstance(b, Unary))
        self._by_kind: dict[type[Block], dict[Handle, Any]] = collections.defaultdict(dict)
        for handle, block in self.blocks.items():
            self._by_kind[type(block)][handle] = block
        n_links = sum(block.members.size for block in self.blocks.values())
        require_memory(_BYTES_PER_LINK * n_links, "inference", "use a smaller graph")
        self.places: dict[Handle, Place] = {}
        n_logits = self._place_variables()
        starts, members, offsets, n_values = self._place_factors()
        n_counts = len(self.of_kind(Count))
        require_memory(8 * n_values, "the potentials", "round the weights to a coarser unit")
        # The tables of bounds are never written, so their zeros take no memory.
        self.parameters = parameters = Parameters(
            np.zeros((1, n_logits)),
            np.zeros((1, n_values)),
            np.empty((1, n_counts, 3), np.int64),
            np.full((1, self.n_variables), FREE, np.int32),
        )
        for handle, block in self.blocks.items():
            block.write(block.parameters, (), self.places[handle], parameters)
        parameters.values.setflags(write=False)  # as the engine's tables are
        values, bounds = parameters.values[0], parameters.bounds[0]
        self.factors = Factors(starts, members, offsets, values, bounds, offsets.size - n_counts)

    def of_kind(self, kind: type[_Kind]) -> dict[Handle, _Kind]:
        """The blocks of one class."""
        return self._by_kind.get(kind, {})

    def scope(self, factor: int) -> Integers:
        """A factor's variables."""
        return self.factors.members[self.factors.starts[factor] : self.factors.starts[factor + 1]]

    def table_sizes(self) -> Integers:
        """How many entries each factor before the counts has, the edges included."""
        blocks = self.of_kind(Tables).values()
        sizes = [edges.ENTRIES, *(math.prod(block.table_shape) for block in blocks)]
        repeats = [self.n_edges, *(block.n_factors for block in blocks)]
        return np.repeat(np.array(sizes, np.int64), repeats)

    @property
    def n_table_values(self) -> int:
        """Where the counts' potentials start among the values."""
        of_counts = self.factors.offsets[self.factors.first_count :]
        return int(of_counts[0]) if of_counts.size else self.factors.values.size

    def has_plain_edges(self, values: Floats) -> bool:
        """Whether every edge is still (0, 0, 0, weight). Reading masks can change that."""
        return not values[..., : edges.ENTRIES * self.n_edges : edges.ENTRIES].any()

    def no_state_for(self, factor: int = 0, *, variable: int | None = None) -> str:
        """The message for a factor, or a variable, that has no allowed state."""
        culprit = (
            f"the factor over {self.names.describe(self.scope(factor))}"
            if variable is None
            else self.names.name_of(variable)
        )
        return (
            f"no state satisfies the evidence and the hard constraints: they leave none for "
            f"{culprit}; remove some evidence, or relax a constraint"
        )

    def block_of(self, handle: Any, cure: str) -> Block:
        """The block of what should be a handle."""
        if not isinstance(handle, Handle) or handle not in self.blocks:
            raise ValueError(
                f"{handle!r} is not a factor of the graph; pass what one of its add_* calls "
                f"returned{cure}"
            )
        return self.blocks[handle]

    @lazy
    def slots(self) -> Integers:
        """Where each categorical variable's logits start, or NO_SLOTS for a binary one."""
        slots = np.full(self.n_variables, NO_SLOTS, np.int64)
        for handle, block in self.of_kind(Categorical).items():
            steps = block.shape[-1] * np.arange(block.members.size)
            slots[block.members.ravel()] = self.places[handle].start + steps
        return slots

    @lazy
    def states(self) -> States:
        """How the variables' states pick out the factors' entries."""
        starts, counts = self.factors.starts, self.of_kind(Count)
        strides = np.ones(self.factors.members.size, np.int32)
        targets = np.full(strides.size, ANY_STATE, np.int32)
        strides[: 2 * self.n_edges : 2] = 2
        for handle, tables in self.of_kind(Tables).items():
            start = starts[self.places[handle].factors]
            strides[start : start + tables.members.size] = tables.strides()
        levels: list[int] = []
        for a, count in enumerate(counts.values(), self.factors.first_count):
            if not count.is_plain:
                links = slice(starts[a], starts[a + 1])
                strides[links], targets[links] = count.links(len(levels))
                levels += count.levels
        sizes = self.names.n_states(np.arange(self.n_variables))
        return States(sizes, self.slots, strides, targets, np.array(levels, np.int64), self.totals)

    @lazy
    def totals(self) -> Integers:
        """The largest total of each count, in its own unit."""
        return np.array([count.total for count in self.of_kind(Count).values()], np.int64)

    @lazy
    def is_plain(self) -> Flags:
        """Whether each factor has only binary variables and, if it is a count, counts those on."""
        is_plain = np.ones(self.factors.offsets.size, np.bool_)
        is_plain[self.factors.first_count :] = [c.is_plain for c in self.of_kind(Count).values()]
        if self.names.has_categorical:
            categorical = running_starts(self.slots[self.factors.members] != NO_SLOTS)
            is_plain &= np.diff(categorical[self.factors.starts]) == 0
        return is_plain

    @lazy
    def colours(self) -> Integers:
        """Each factor's colour. Those of one kind and colour are disjoint, unless CROWDED."""
        starts, members, first_count = *self.factors[:2], self.factors.first_count
        others = starts[self.n_edges : first_count + 1], starts[first_count:]
        colours = [colour(each, members, self.n_variables) for each in others]
        return np.concatenate([self._edge_colours, *colours])

    def _place_variables(self) -> int:
        """Return how many logits there are."""
        for handle, binary in self.of_kind(Binary).items():
            self.places[handle] = Place(int(binary.members.flat[0]) if binary.members.size else 0)
        n_logits = self.n_variables
        for handle, categorical in self.of_kind(Categorical).items():
            self.places[handle], n_logits = Place(n_logits), n_logits + categorical.parameters.size
        return n_logits

    def _place_factors(self) -> tuple[Integers, Integers, Integers, int]:
        """Return the starts, members and offsets of `Factors`, and how many values there are."""
        blocks = self.of_kind(Edges)
        pairs, self._edge_colours, numbers = edges.arrange([*blocks.values()], self.n_variables)
        self.places |= {h: Place(0, each) for h, each in zip(blocks, numbers, strict=True)}
        self.n_edges = n_factors = len(pairs)
        self.has_repeated_pairs = sum(map(len, numbers)) > len(pairs)
        n_values = edges.ENTRIES * n_factors
        scopes, sizes = [pairs], [np.full(n_factors, 2)]
        offsets: list[Integers] = [np.arange(0, n_values, edges.ENTRIES)]
        for handle, tables in self.of_kind(Tables).items():
            self.places[handle], (m, k) = Place(n_values, n_factors), tables.members.shape
            scopes.append(tables.members)
            sizes.append(np.full(m, k))
            offsets.append(tables.offsets(n_values))
            n_factors, n_values = n_factors + m, n_values + tables.parameters.size
        counts = self.of_kind(Count)
        *count_offsets, n_values = (n_values + running_starts(self.totals + 1)).tolist()
        for row, (handle, count) in enumerate(counts.items()):
            self.places[handle] = Place(count_offsets[row], n_factors + row, row)
            scopes.append(count.scope)
        sizes.append(np.array([scope.size for scope in scopes[len(sizes) :]], np.int64))
        offsets.append(np.array(count_offsets, np.int64))
        starts = running_starts(_join(sizes, np.int64))
        return starts, _join(scopes, np.int32), _join(offsets, np.int64), n_values


def _join(arrays: Sequence[NDArray[Any]], dtype: DTypeLike) -> NDArray[Any]:
    return np.concatenate(arrays, axis=None, dtype=dtype)
