"""Turning a trellis into a schedule, so that the engine runs it like any other tree."""

import numpy as np

from .._model.arrays import running_starts
from .._plan.network import ONE, Network
from .._plan.shapes import LOOP
from .._plan.trellis import Trellis
from .engine.leaves import leaves_of
from .engine.program import BODY, RUN, Program
from .engine.schedule import Schedule

_TERM_WORK = 15.0


def schedule_of(network: Network, trellis: Trellis) -> Schedule:
    """Each transition is a run of one term. Its weight is a sum of the model's own entries."""
    from scipy import sparse  # slow to import

    steps, (own, starts) = trellis.steps, leaves_of(network, trellis.leaf_sizes)
    ends, sizes, pairs = running_starts([step.before.size for step in steps]), list[int](), []
    runs, bodies, n_weights = np.zeros(ends[-1], RUN), np.zeros(len(steps), BODY), 0
    for step, start in zip(steps, ends, strict=False):
        terms = np.concatenate([terms for terms, *_ in step.entries])
        cells = np.concatenate([starts[leaves] + cells for _, leaves, cells in step.entries])
        has_weight = np.bincount(terms, minlength=step.before.size) > 0
        places, order = np.cumsum(has_weight) * has_weight, np.argsort(step.after, kind="stable")
        pairs.append((n_weights + places[terms], cells))
        sizes.append(1 + int(has_weight.sum()))  # the first cell is for the terms without any
        n_weights += sizes[-1]
        for name, offsets in {
            "out": step.after,
            "a": step.before,
            "b": places,
            "u": step.values,
        }.items():
            runs[name][start : start + order.size] = offsets[order]
    runs["length"] = runs["out_stride"] = 1
    bodies["n_blocks"] = bodies["n_summed"] = bodies["row_length"] = 1
    bodies["first_run"], bodies["end_run"] = ends[:-1], ends[1:]
    bodies["n_cells"] = [step.n_states for step in steps]
    numbers = np.arange(len(steps), dtype=np.int32)
    weights, unaries = starts.size + numbers, [1 + step.variable for step in steps]
    before = np.append(ONE, weights[:-1] + len(steps))
    tree = np.stack([before, weights, unaries], axis=1, dtype=np.int32)
    places, cells = np.concatenate(pairs, axis=1)
    sums = sparse.coo_array((np.ones(cells.size), (places, cells)), (n_weights, own.starts[-1]))
    more = own.starts[-1] + running_starts(sizes)
    uses = np.ones(own.uses.size + len(steps), np.int32)
    uses[1 + own.n_variables : own.uses.size] = 0
    with_weights = own._replace(starts=np.append(own.starts, more[1:]), uses=uses)
    leaves = with_weights, np.append(starts, more[:-1])
    program = Program(tree, numbers, bodies, np.zeros(0, LOOP), runs)
    all_sizes = np.concatenate([trellis.leaf_sizes, sizes, bodies["n_cells"]])
    return Schedule(program, leaves, all_sizes, _TERM_WORK * np.diff(ends), sums=sums)
