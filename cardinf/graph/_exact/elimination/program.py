"""An elimination as a list of steps over one row of cells.

Cell 0 holds the number 1. The *leaves* follow, which are the logits and the factors, and then the
table of each step. A step computes out = Σ a·b·unary[s] over the states s of what it sums out.
"""

from typing import NamedTuple

from ...._kernels.numerics.arrays import Integers

NONE = -1
MOST_AXES = 64
CELL_BYTES = 24

# The columns of `Program.steps`. OUT, A, B and UNARY are first cells. SUBJECT is the variable that
# is summed out, or a count's number after the variables', or NONE for a plain product.
OUT, A, B, UNARY, FORM, SUBJECT, A_STEP, B_STEP, TERMS, STEP_COLUMNS = range(10)

# The columns of `Program.leaves`. SOURCE is a variable or a factor, which USES factors share.
START, KIND, SOURCE, USES, FIRST_TOTAL, LEAF_COLUMNS = range(6)
# The kinds of leaf. The last cell of LUMPED_TOTALS stands for all the totals from there on.
LOGITS, ENTRIES, TOTALS, LUMPED_TOTALS = range(4)

# The columns of `Program.forms`. A form has a head row for the axis that is summed out, and then a
# row for each axis of the result, with the counts last. Along a count's axis, cells i of a and j of
# b add to cell i + j + SHIFT, which the summed variable moves by WEIGHT and TARGET.
SIZE, A_STRIDE, B_STRIDE, A_SIZE, B_SIZE, SHIFT, WEIGHT, TARGET, IS_LUMPED, FORM_COLUMNS = range(10)
N_AXES, N_VARIABLE_AXES, CELL_TERMS = A_SIZE, B_SIZE, SHIFT  # in a head row


class Program(NamedTuple):
    """Both `leaves` and `steps` end in a row that holds only where the cells end."""

    leaves: Integers
    steps: Integers
    forms: Integers  # the shapes of the steps, which a chain repeats
    levels: Integers  # as in `States`
    roots: Integers  # the steps whose one cell is a part's Z
    most_leaf_cells: int
    most_cell_terms: int
    most_step_terms: int
    n_terms: int


def n_cells(program: Program) -> int:
    """How many cells a row needs."""
    return int(program.steps[-1, OUT])


def lumped_counts(program: Program) -> Integers:
    """The factors whose highest totals share a cell."""
    leaves = program.leaves[:-1]
    factors: Integers = leaves[leaves[:, KIND] == LUMPED_TOTALS, SOURCE]
    return factors
