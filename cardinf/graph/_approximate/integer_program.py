"""An integer program that finds an allowed state, or proves that there is none.

It has a 0/1 unknown for each state of each variable, and for each stretch of allowed entries of
each factor. Each variable picks a state, and each factor a stretch that holds its entry.
"""

import pickle
import subprocess
import sys
from typing import Any

import numpy as np

from ..._checks import InfeasibleError
from ..._kernels.numerics.arrays import Floats, Integers
from .._model.arrays import steps_of, stretches
from .counters import Counters

_MOST_TERMS, _SECONDS = 200_000, 30
_OUT_OF_TIME, _FOUND_NONE = 1, 2
# The solver ignores Ctrl-C, so all but short runs go to a process that can be killed.
_MOST_TERMS_HERE, _SECONDS_HERE = 10_000, 0.5
_CHILD = """
import pickle, sys
sys.path[:] = sys.argv[1:]
from scipy.optimize import milp
pickle.dump(milp(**pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""


def solve(counters: Counters, owners: Integers) -> Floats | None:
    """Whether each state is picked, unless the program is too large or runs out of time."""
    from scipy import optimize, sparse  # slow to import, and seldom needed

    is_allowed, n_states = counters.values > -np.inf, np.diff(counters.state_starts)
    is_joined = is_allowed[1:] & is_allowed[:-1] & (owners[1:] == owners[:-1])
    firsts = np.flatnonzero(is_allowed & ~np.append(False, is_joined))
    lasts = np.flatnonzero(is_allowed & ~np.append(is_joined, False))
    if (n_states - 1) @ np.diff(counters.link_starts) + firsts.size > _MOST_TERMS:
        return None
    n, n_factors, n_picks = n_states.size, counters.paces.size, counters.logits.size
    choices = sparse.csr_array((np.ones(n_picks), np.arange(n_picks), counters.state_starts))
    index = sparse.csr_array(_steps(counters, n_states), (n_factors, n_picks))
    origins = counters.entry_starts[owners[firsts]]
    picks, low, high = (
        sparse.csc_array(
            (data, owners[firsts], np.arange(firsts.size + 1)), (n_factors, firsts.size)
        )
        for data in (np.ones(firsts.size), firsts - origins, lasts - origins)
    )
    matrix = sparse.block_array([[choices, None], [None, picks], [index, -low], [-index, high]])
    least, most = np.repeat([[1, 0], [1, np.inf]], [n + n_factors, 2 * n_factors], axis=1)
    program = {
        "c": np.zeros(matrix.shape[1]),
        "integrality": 1,
        "bounds": (0, np.append(counters.logits > -np.inf, np.ones(firsts.size))),
        "constraints": optimize.LinearConstraint(matrix, least, most),
    }
    result = None
    if matrix.nnz <= _MOST_TERMS_HERE:
        result = optimize.milp(**program, options={"time_limit": _SECONDS_HERE})
    if result is None or result.status == _OUT_OF_TIME:
        result = _solve_in_child(program | {"options": {"time_limit": _SECONDS}})
    if result.status == _FOUND_NONE:
        raise InfeasibleError(
            "no state satisfies the evidence and the hard constraints together, though "
            "each factor alone has one; remove some evidence, or relax a constraint"
        )
    return None if result.x is None else np.asarray(result.x[:n_picks])


def _solve_in_child(arguments: dict[str, Any]) -> Any:
    """`subprocess.run` kills its child at Ctrl-C."""
    command = [sys.executable, "-c", _CHILD, *map(str, sys.path)]
    done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, check=True)
    return pickle.loads(done.stdout)


def _steps(counters: Counters, n_states: Integers) -> tuple[Floats, tuple[Integers, Integers]]:
    """How far each state moves each factor's entry, as a sparse matrix's values and places."""
    variables = np.repeat(np.arange(n_states.size), np.diff(counters.link_starts))
    sizes, starts = n_states[variables], counters.state_starts[variables]
    columns = stretches(starts, sizes)
    factors, strides, targets = np.repeat(counters.links, sizes, axis=0).T
    states = columns - np.repeat(starts, sizes)
    steps = steps_of(counters.levels, strides, targets, states).astype(np.float64)
    return steps[steps > 0], (factors[steps > 0], columns[steps > 0])
