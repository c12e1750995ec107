"""Running the chain on some rows of a batch: limits, buffers and threads."""

from collections.abc import Callable

import numpy as np

from .._kernels.chain import queries, trellis
from .._kernels.chain.forward_backward import ChainJob, buffer_bytes, make_buffers
from .._kernels.chain.queries import FALLBACKS, LOGIT_GRADIENTS, MARGINALS
from .._kernels.chain.trellis import MAX_FALLBACK_STEPS, Pruning
from .._kernels.common.rows import Batch, Cotangents
from .._kernels.numerics.arrays import Floats, Integers
from .._kernels.scores import mode
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory
from .._runtime.threads import get_num_threads, run_blocks
from .batch import extract

_WORK_PER_UNIT = 32  # for `run_blocks`: what a unit costs on top of its states


def find_modes(batch: Batch, rows: Integers, *, for_sums: bool) -> Floats:
    """The anchors of the rows' modes, which also tell which rows are infeasible."""
    modes = np.empty((rows.size, 3))

    def run(block: slice) -> None:
        mode.modes(extract(batch, rows[block], sort=True), for_sums, modes[block])

    run_blocks(run, rows.size, 2 * batch.logits.shape[1] + _WORK_PER_UNIT)
    return modes


class ChainRunner:
    """The chain for feasible rows. Each query fills those rows of an output for the whole batch.

    A fallback keeps to a band about the mode where that is safe, and refuses to run for too long.
    """

    def __init__(self, batch: Batch, rows: Integers, modes: Floats, *, is_fallback: bool) -> None:
        self._batch, self._rows, self._modes, self._is_fallback = batch, rows, modes, is_fallback
        self._n = batch.logits.shape[1]

    def fill(self, query: str, out: Floats, g: Cotangents | None = None) -> None:
        """Answer one of the `FALLBACKS`; a gradient needs the cotangents."""
        kernel, code, _, _ = FALLBACKS[query]

        def run(job: ChainJob, rows: Integers) -> None:
            result, own = np.empty((rows.size, out.shape[1])), np.empty((rows.size, 0))
            if g is not None:
                # Use g·(h - 1) for likely units: the covariance is the same, and nothing cancels.
                queries.per_unit(job, marginals := np.empty((rows.size, self._n)), MARGINALS, own)
                values, is_on = g.values[g.lookup[rows]].astype(np.float64), marginals > 0.5
                own = np.hstack([-values * is_on, values * ~is_on])
            kernel(job, result, code, own)
            out[rows] = result

        self._run(run, query)

    def covariance(self, index: Integers, out: Floats) -> None:
        """One gradient for each indexed unit."""

        def run(job: ChainJob, rows: Integers) -> None:
            g, result = np.zeros((rows.size, 2 * self._n)), np.empty((rows.size, self._n))
            for a, unit in enumerate(index):
                g[:, self._n + unit] = 1.0
                queries.per_unit(job, result, LOGIT_GRADIENTS, g)
                out[rows, a, a:] = out[rows, a:, a] = result[:, index[a:]]
                g[:, self._n + unit] = 0.0

        self._run(run, "logit_gradients", passes=index.size)

    def sample(self, key: np.uint64, out: Integers) -> None:
        """Fill `out[:, rows]`."""

        def run(job: ChainJob, rows: Integers) -> None:
            queries.samples(job, out, key, rows, np.empty(len(out), np.int64))

        self._run(run, "marginals", draws=len(out))

    @ignoring_float_errors
    def _run(
        self, run: Callable[[ChainJob, Integers], None], like: str, passes: int = 1, draws: int = 0
    ) -> None:
        """Run a job that needs the states and the buffers of the query `like`."""
        if not self._rows.size:
            return
        _, _, merges, revisits = FALLBACKS[like]
        pruning = Pruning(merges, band=self._is_fallback)
        states, widths = self._measure(pruning).T
        steps = int(states.sum()) * passes
        if self._is_fallback and steps > MAX_FALLBACK_STEPS:
            raise ValueError(
                f"no fast route can answer this exactly for {self._rows.size} row(s), "
                f"and the chain would take {steps:.1e} steps, past the limit of "
                f'{MAX_FALLBACK_STEPS:.0e}; pass method="chain" to run it anyway'
            )
        at_once = min(self._rows.size, get_num_threads())
        n_bytes = at_once * buffer_bytes(self._n, int(widths.max()), revisits)
        require_memory(n_bytes, "the chain", "use shorter rows, tighter bounds or fewer threads")

        def run_block(block: slice) -> None:
            rows = self._rows[block]
            buffers = make_buffers(self._n, int(widths[block].max()), revisits)
            run(ChainJob(extract(self._batch, rows), self._modes[block], pruning, buffers), rows)

        work_per_row = steps // self._rows.size + (_WORK_PER_UNIT + draws) * self._n
        run_blocks(run_block, self._rows.size, work_per_row)

    def _measure(self, pruning: Pruning) -> Integers:
        sizes = np.empty((self._rows.size, 2), np.int64)

        def run(block: slice) -> None:
            is_on, spans = np.empty(self._n, np.bool_), np.empty((self._n + 1, 2), np.int64)
            batch = extract(self._batch, self._rows[block])
            trellis.measure(batch, self._modes[block], pruning, is_on, spans, sizes[block])

        run_blocks(run, self._rows.size, 4 * self._n + _WORK_PER_UNIT)
        return sizes
