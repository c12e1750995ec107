"""A program with memory for each table, cut into calls of the kernels and of BLAS."""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.lazy import lazy
from ...._runtime.simd import WIDTH, padded
from ..._plan.memory import place
from ..._plan.network import ONE, Network
from ..._plan.shapes import Shapes
from ..._plan.tree import UNARY
from . import trace
from .leaves import Leaves, leaves_of
from .matrices import Product
from .program import Program, program_of

if TYPE_CHECKING:
    from scipy import sparse

_WORK_AT_ONCE = 1e8  # keeps Ctrl-C prompt


class StepRange(NamedTuple):
    """Steps for one call of a kernel, or one step for BLAS."""

    first: int
    end: int
    work: float
    product: Product | None


class Schedule:
    """All that is needed to run a program, for any parameters.

    Attributes
    ----------
    starts : the first cell of each table
    segments : as in `memory`, each a list of ranges of steps
    n_kept : the cells that no other segment overwrites
    sums : if given, for a trellis, the matrix that adds up the model's entries to its weights
    """

    def __init__(
        self,
        program: Program,
        own: tuple[Leaves, Integers],
        sizes: Integers,
        works: Floats,
        *,
        most_cells: float = math.inf,
        products: dict[int, Product] | None = None,
        sums: "sparse.coo_array | None" = None,
    ) -> None:
        self.program = program
        self.leaves, starts = own
        self.sums = sums
        products = products or {}
        places, self.n_leaf_cells = place(program.tree, sizes, most_cells), int(own[0].starts[-1])
        first = padded(self.n_leaf_cells)
        self.starts = np.append(starts, first + places.starts)
        self.n_cells, self.n_kept = padded(first + places.n_cells) + WIDTH, first + places.n_kept
        self.n_scratch = max((product.n_scratch for product in products.values()), default=0)
        done = np.append(0, np.cumsum(works))
        self.work = float(done[-1])
        turns = np.searchsorted(done, np.arange(0, self.work, _WORK_AT_ONCE)).tolist()
        cuts = sorted({*places.cuts, *products, *(step + 1 for step in products), *turns})
        self.segments: list[list[StepRange]] = []
        for start, end in itertools.pairwise(cuts):
            self.segments += [[]] * (start == places.cuts[len(self.segments)])
            work = done[end] - done[start]
            self.segments[-1].append(StepRange(start, end, work, products.get(start)))

    @classmethod
    def of(cls, network: Network, shapes: Shapes, most_cells: float = math.inf) -> "Schedule":
        """The schedule of a measured tree, with checkpoints if it has more than `most_cells`."""
        forms, form_of, sizes = shapes.forms, shapes.form_of, shapes.sizes.astype(np.int64)
        steps = np.flatnonzero((forms["is_matrix"] > 0)[form_of] & (shapes.tree[:, UNARY] == ONE))
        by_form = {
            number: Product(shapes.loops[forms[number]["first"] : forms[number]["end"]])
            for number in set(form_of[steps].tolist())
        }
        return cls(
            program_of(network, shapes),
            leaves_of(network, sizes),
            sizes,
            forms["work"][form_of],
            most_cells=most_cells,
            products={step: by_form[form_of[step]] for step in steps.tolist()},
        )

    @lazy
    def slots(self) -> Integers:
        """For each step, its place in `Traceback.picks`."""
        return trace.slots_of(self.program.tree, self.starts.size - len(self.program.tree))
