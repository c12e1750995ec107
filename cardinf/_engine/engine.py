"""Answering a query for a batch: each row by the cheapest route that can, or by the fallback."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._checks import InfeasibleError, Shape
from .._kernels.common.route import Traits
from .._kernels.common.rows import LOW, Batch, Cotangents
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._kernels.polynomials import count_pmf
from .._kernels.scores import mode
from .._kernels.scores.log_partition import INFEASIBLE, log_probabilities, log_shares, log_totals
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import allocate, require_memory
from .._runtime.simd import WIDTH, padded
from .._runtime.threads import run_blocks
from .batch import extract, row_numbers, row_potentials, take, widened, with_logits
from .chain_runner import ChainRunner, find_modes
from .routes import Candidate, route_order, route_orders

_ROW_OVERHEAD = 8 * WIDTH  # what a row costs beside its units, counted in units
_UNIT_COST = 3.0  # nanoseconds in one unit of the work that `run_blocks` counts
_PIECE_SIZE = 1 << 19  # logits at a time, which bounds NumPy's temporary arrays
_BEYOND_ROUNDING = 2.0**60  # a log of this size for each unit rounds away the number of states
_NO_ROWS, _FIRST = np.empty(0, np.int64), slice(0, 1)
_SCRATCH = "the buffers for one row", "use shorter rows"
_LOGGER = logging.getLogger("cardinf")


class Engine:
    """Answers queries on a flat batch. Every result has one row for each row of the batch.

    `shape` is the batch shape that the caller knows the rows by, and `origins` gives each row's
    flat index in it when that is not its own. They serve to name an infeasible row.
    """

    def __init__(
        self, batch: Batch, shape: Shape, method: str, origins: Integers | None = None
    ) -> None:
        self.batch, self.method = batch, method
        self.n_rows, self.n = len(batch.lookup), batch.logits.shape[1]
        self._shape, self._origins = shape, origins
        self._shifts = np.empty(self.n_rows)
        self._shifts.fill(np.nan)

    def with_batch(self, batch: Batch) -> "Engine":
        """An engine for a changed version of the same rows."""
        return Engine(batch, self._shape, self.method, self._origins)

    def widened(self) -> "Engine":
        """An engine for the same rows in float64."""
        return self if self.batch.logits.itemsize == 8 else self.with_batch(widened(self.batch))

    def select(self, rows: Integers) -> "Engine":
        """An engine for some of the rows, which may repeat."""
        origins = rows if self._origins is None else self._origins[rows]
        return Engine(take(self.batch, rows), self._shape, self.method, origins)

    def broadcast_to(self, shape: Shape) -> "Engine":
        """An engine whose rows are repeated to fill a larger batch shape."""
        return self if shape == self._shape else self.select(row_numbers(self._shape, shape))

    def in_pieces(self) -> Iterator[tuple[Integers, "Engine"]]:
        """Rows and engines with their own float64 logits, small enough for array arithmetic."""
        step = max(1, _PIECE_SIZE // (self.n + 1))
        for start in range(0, self.n_rows, step):
            rows = np.arange(start, min(start + step, self.n_rows))
            yield rows, self.select(rows).with_batch(extract(self.batch, rows))

    def require_feasible(self) -> None:
        """Raise `InfeasibleError` if any row has no allowed state."""
        self._modes(np.arange(self.n_rows), for_sums=False)

    def solve(self, query: str, width: int | None = None, g: Cotangents | None = None) -> Floats:
        """Answer a query that has `width` values for each row, or by default n."""
        shape = self.n_rows, self.n if width is None else width
        out = allocate(shape, self.batch.logits.dtype, "the result")
        if (rows := self._route(query, out, g)).size:
            self._chain(rows).fill(query, out, g)
        return out

    def anchors(self) -> Floats:
        """log Z as an `Anchor` for each row, in the precision of the logits."""
        if (rows := self._route("anchors", out := self._empty(3, np.float64))).size:
            out[rows] = modes = self._modes(rows)
            self._chain(rows, modes).fill("anchors", out)
        return out

    def log_partition(self) -> Floats:
        """log Z."""
        out = self._from_anchors(self._log_totals)
        if out.itemsize == 4 and (rows := np.isnan(out).nonzero()[0]).size:
            out[rows] = self.select(rows).with_batch(extract(self.batch, rows)).log_partition()
        return out

    def log_share(self, part: Batch, wholes: Floats) -> Floats:
        """log(Z_part / Z_whole) in float64, for the same rows under a restricted potential."""
        return self.with_batch(part)._from_anchors(functools.partial(self._log_shares, wholes))

    def _from_anchors(self, read: Callable[[Floats], Floats]) -> Floats:
        """A log of Z, which `read` takes from the anchors. It is -inf for an infeasible row.

        Where that log is so large that the mode gives all its digits, the other states are not
        summed. So masks may cancel among them.
        """
        if (rows := self._route("anchors", anchors := self._empty(3, np.float64))).size:
            anchors[rows] = self._modes(rows, allow_infeasible=True, for_sums=False)
            rows = rows[np.abs(read(anchors)[rows]) < _BEYOND_ROUNDING * self.n]
            self._chain(rows).fill("anchors", anchors)
        return read(anchors)

    def _log_totals(self, anchors: Floats) -> Floats:
        self._run_on_rows(log_totals, anchors, out := self._empty(1), needs_buffer=True)
        return out[:, 0]

    def _log_shares(self, wholes: Floats, parts: Floats) -> Floats:
        out = self._empty(1, np.float64)[:, 0]
        self._run_on_rows(log_shares, parts, wholes, out, needs_buffer=True)
        return out

    def log_prob(self, anchors: Floats, states: Flags, state_of: Integers) -> Floats:
        """log p(states[state_of]) in float64."""
        out = self._empty(1, np.float64)[:, 0]
        self._run_on_rows(functools.partial(log_probabilities, states), anchors, state_of, out)
        return out

    def covariance(self, index: Integers) -> Floats:
        """The covariance of the indexed units."""
        shape, cure = (self.n_rows, index.size, index.size), "ask for fewer units with index="
        out = allocate(shape, self.batch.logits.dtype, "the covariance", cure)
        out.fill(0.0)
        if (rows := self._route("covariances", out, index)).size:
            self._chain(rows).covariance(index, out)
        return out

    @ignoring_float_errors
    def count_log_pmf(self) -> Floats:
        """log P(Σh = c) for every count."""
        if self.method == "chain":
            return self.solve("log_pmfs", self.n + 1)
        if not (rows := self._route("log_pmfs", out := self._empty(self.n + 1))).size:
            return out
        modes = self._modes(rows)

        def by_tree(block: slice) -> None:
            batch, buffers = extract(self.batch, rows[block]), count_pmf.make_buffers(self.n)
            result = np.empty((len(batch.lookup), self.n + 1))
            count_pmf.log_pmfs(batch, modes[block], result, buffers)
            out[rows[block]] = result

        run_blocks(by_tree, rows.size, 64 * self.n + _ROW_OVERHEAD)
        return out

    def sample(self, n_draws: int, key: np.uint64) -> Integers:
        """Draws of shape (n_draws, rows, n), as bytes."""
        out = allocate((n_draws, self.n_rows, self.n), np.uint8, "the sample")
        if n_draws == 1:
            out.fill(0)
        else:  # in blocks, since Ctrl-C would wait seconds for a large array's fresh pages
            run_blocks(lambda draws: out[draws].fill(0), n_draws, self.n_rows * self.n // 8)
        if not (n_draws and self.n):
            self.require_feasible()
        elif (rows := self._route("samples", out, key, n_draws)).size:
            self._chain(rows).sample(key, out)
        return out

    def mode(self) -> Flags:
        """A most probable state."""
        modes = self._modes(np.arange(self.n_rows), for_sums=False)
        out = self._empty(self.n, np.bool_)
        self._run_on_rows(mode.mode_states, modes, out)
        return out

    @ignoring_float_errors
    def max_messages(self) -> Floats:
        """Max-product messages."""
        if not (rows := self._route("max_messages", out := self._empty(self.n))).size:
            return out
        require_memory(64 * self.n, *_SCRATCH)
        modes = self._modes(rows, for_sums=False)

        def by_sorting(block: slice) -> None:
            batch = extract(self.batch, rows[block])
            order, ranked = batch.logits.argsort(), np.empty(batch.logits.shape)
            batch = with_logits(batch, np.take_along_axis(batch.logits, order, -1))
            mode.max_messages(batch, modes[block], np.empty((self.n, 2)), ranked)
            out[rows[block, None], order] = ranked

        run_blocks(by_sorting, rows.size, 8 * self.n + _ROW_OVERHEAD)
        return out

    def _route(
        self, query: str, out: NDArray[Any], operand: Any = None, per_row: int = 1
    ) -> Integers:
        """Run the routes, and return the rows that they left. A row has `per_row` results."""
        if self.method == "chain" or not self.n_rows:
            return np.arange(self.n_rows)
        batch, size = self.batch, self.n_rows * per_row
        itemsize, width = batch.logits.itemsize, out.shape[-1]
        if len(batch.potentials) == 1:
            ((_, low, high, form),) = batch.potentials.tolist()
            candidates = route_order(query, self.n, low, high, form, itemsize, width)
            solved = np.zeros(size, bool)
            if not self._try_in_order(candidates, solved, size, out, operand):
                return _NO_ROWS
        else:
            lows, highs, forms = row_potentials(batch)[:, LOW:].T
            traits = Traits(self.n, lows, highs, forms, itemsize, width, False)
            solved = np.ones(size, np.bool_)
            for rows, candidates in route_orders(query, traits):
                own = np.repeat(~rows, per_row)
                self._try_in_order(candidates, own, int(rows.sum()) * per_row, out, operand)
                solved &= own
        left = (~solved).nonzero()[0]
        return left if per_row == 1 else np.unique(left // per_row)

    def _try_in_order(
        self, candidates: list[Candidate], solved: Flags, left: int, out: NDArray[Any], operand: Any
    ) -> int:
        """Try routes on the results that are left unsolved, and return how many still are."""
        size = len(solved)
        for candidate in candidates:
            if size == 1:  # nothing to share, and the call itself is most of the time
                self._run_solver(candidate, solved, out, operand, _FIRST)
            else:
                # A covariance has many more values to write than its last axis.
                extra = out.size // size - out.shape[-1]
                work = (candidate.cost / _UNIT_COST + extra) * left / size
                run = functools.partial(self._run_solver, candidate, solved, out, operand)
                run_blocks(run, size, int(work) + 1)
            if 0 not in solved.tobytes():
                return 0
            left = size - int(np.count_nonzero(solved))
        return left

    def _run_solver(
        self, candidate: Candidate, solved: Flags, out: NDArray[Any], operand: Any, rows: slice
    ) -> None:
        """numba dispatches on plain tuples much faster than on a named `Batch` and `Task`."""
        solver, _, size, dtype = candidate
        scratch = allocate((size,), dtype, *_SCRATCH)
        task = rows.start, rows.stop, solved, self._shifts, scratch, False
        solver.kernel(self.batch[:], task, out, operand)

    def _empty(self, width: int, dtype: DTypeLike | None = None) -> NDArray[Any]:
        return allocate((self.n_rows, width), dtype or self.batch.logits.dtype, "the result")

    def _run_on_rows(
        self, kernel: Callable[..., None], *per_row: NDArray[Any], needs_buffer: bool = False
    ) -> None:
        """Call `kernel(batch, *per_row)` on blocks of rows, and on request a padded buffer."""

        def run(rows: slice) -> None:
            buffer = [np.empty(padded(self.n))] if needs_buffer else []
            kernel(take(self.batch, rows), *(array[rows] for array in per_row), *buffer)

        run_blocks(run, self.n_rows, self.n + WIDTH)

    def _modes(
        self, rows: Integers, *, allow_infeasible: bool = False, for_sums: bool = True
    ) -> Floats:
        require_memory(24 * self.n, *_SCRATCH)
        modes = find_modes(self.batch, rows, for_sums=for_sums)
        if not allow_infeasible and (infeasible := rows[modes[:, 1] == INFEASIBLE]).size:
            first = infeasible[0] if self._origins is None else self._origins[infeasible].min()
            index = tuple(map(int, np.unravel_index(first, self._shape)))
            raise InfeasibleError(
                f"row {index if len(index) > 1 else first} has no allowed state: its potential "
                f"forbids every count that its units can reach (-inf fixes a unit off, +inf on); "
                f"relax the potential, or leave out the rows whose log_partition() is -inf"
            )
        return modes

    def _chain(self, rows: Integers, modes: Floats | None = None) -> ChainRunner:
        modes = self._modes(rows) if modes is None else modes
        is_fallback = self.method == "auto"
        if is_fallback and rows.size:
            _LOGGER.debug("%d of %d rows fall back to the chain", rows.size, self.n_rows)
        return ChainRunner(self.batch, rows, modes, is_fallback=is_fallback)
