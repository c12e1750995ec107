"""Second derivatives of log Z on the Fourier route.

In component m of a window the units are independent, with complex marginals
r_mj = p_j + 2·p_j(1 - p_j)·iτ_m / (1 + i·y_j·τ_m). The law of total covariance then adds the
covariance between the components' means to the mean of their own variances.
"""

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, local_array, multiply_add, store, where
from ..common.route import Task, Traits, solver
from ..common.rows import Batch, Cotangents, Potential, cotangent_of, potential_of
from ..numerics.arrays import Floats, Integers, copy, copy_padded, fill
from ..numerics.vector_math import complex_product
from .cover import visit, weigh
from .leave_one_out import component_sums, own_variance, write_corrections
from .mixture import MARGIN, RARE, SIGN, STATE_ROWS, chances, marginals_at, mix_states
from .queries import cover_row
from .window import FULL_DEPTH, MAX_FREQUENCIES, Window, depth_for, invert
from .workspace import Workspace, make_workspace, workspace_size

# The spare rows. The first two are free once the states have been mixed.
_FIRST, _SECOND, _RESULT, _COTANGENT, _ROWS = range(STATE_ROWS - 2, STATE_ROWS + 3)


@routine
def _start_row(batch: Batch, row: int, task: Task, g: Cotangents, work: Workspace) -> int:
    """Cover a row and mix its states. Return its windows, or 0 if its gradient would be coarse."""
    depth = depth_for(batch.logits.itemsize)
    f, n_windows = cover_row(batch, row, task.solved, work, depth)
    if not n_windows:
        return 0
    own, margin = work.units[_COTANGENT], full(0.0)
    copy_padded(cotangent_of(g, row), own, 0.0)
    mix_states(f, work, n_windows, depth)
    for j in range(0, own.size, WIDTH):
        margin = multiply_add(simd.absolute(load(own, j)), load(work.units[MARGIN], j), margin)
    task.solved[row] = simd.total(margin) >= 0
    return n_windows if task.solved[row] else 0


@inline
def _from_likelier(work: Workspace, j: int) -> tuple[Lanes, Lanes]:
    """Under the current tilt: each unit's mean less its likelier state, and its variance."""
    q, p = chances(work, j)
    return where(load(work.units[SIGN], j) > 0.0, p, q * -1.0), p * q


@routine
def _deviations(window: Window, work: Workspace, alone: bool, re: Floats, im: Floats) -> float:
    """Write how far g·h lies from its mean in each component, and return the window's average."""
    g, amounts, drift = work.units[_COTANGENT], work.units[_FIRST], full(0.0)
    for j in range(0, g.size, WIDTH):
        mean, variance = _from_likelier(work, j)
        store(amounts, j, load(g, j) * variance)
        overall = load(work.units[SIGN], j) * load(work.units[RARE], j)
        drift = multiply_add(load(g, j), mean - overall, drift)
    component_sums(window, work.p, amounts, re, im)
    average = 0.0
    for m in range(window.frequencies):
        average += window.mix_re[m] * re[m] - window.mix_im[m] * im[m]
    offset = -average if alone else float(simd.total(drift))
    for m in range(window.frequencies):
        re[m] += offset
    return average + offset


@inline
def _multiply(window: Window, by_re: Floats, by_im: Floats, re: Floats, im: Floats) -> None:
    for m in range(0, window.frequencies, WIDTH):
        real, imaginary = complex_product(load(re, m), load(im, m), load(by_re, m), load(by_im, m))
        store(re, m, real)
        store(im, m, imaginary)


@routine
def _logit_gradient(f: Potential, work: Workspace, n_windows: int) -> None:
    result, g = work.units[_RESULT], work.units[_COTANGENT]
    between, within = work.units[_FIRST], work.units[_SECOND]
    re, im = local_array(MAX_FREQUENCIES), local_array(MAX_FREQUENCIES)
    fill(result, 0.0)
    for w in range(n_windows):
        window = visit(w, f, work)
        average = _deviations(window, work, n_windows == 1, re, im)
        _multiply(window, window.mix_re, window.mix_im, re, im)
        write_corrections(window, re, im, work.p, between)
        own_variance(window, work.p, within)
        share = window.share
        for j in range(0, result.size, WIDTH):
            mean, variance = _from_likelier(work, j)
            value = multiply_add(load(g, j), load(within, j), load(between, j) * 2.0)
            value = multiply_add(value, variance, mean * average)
            store(result, j, multiply_add(value, share, load(result, j)))


@solver(workspace_size, buffers=_ROWS)
@kernel
def logit_gradients(batch: Batch, task: Task, out: Floats, g: Cotangents) -> None:
    """Cov·g."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    for row in range(task.start, task.stop):
        n_windows = _start_row(batch, row, task, g, work)
        if n_windows:
            _logit_gradient(potential_of(batch, row), work, n_windows)
            copy(work.units[_RESULT], out[row], out.shape[1])


@solver(workspace_size, buffers=_ROWS)
@kernel
def potential_gradients(batch: Batch, task: Task, out: Floats, g: Cotangents) -> None:
    """Cov([Σh = c], g·h) for each count c."""
    work = make_workspace(task.scratch, batch, task.start, task.stop)
    re, im = local_array(MAX_FREQUENCIES), local_array(MAX_FREQUENCIES)
    for row in range(task.start, task.stop):
        f, n_windows = potential_of(batch, row), _start_row(batch, row, task, g, work)
        if not n_windows:
            continue
        for c in range(out.shape[1]):
            out[row, c] = 0.0
        for w in range(n_windows):
            window = visit(w, f, work)
            _deviations(window, work, n_windows == 1, re, im)
            _multiply(window, window.phi_re, window.phi_im, re, im)
            invert(window, re, im, work.pmf)
            weigh(window, w, f, work)
            for i in range(window.size):
                out[row, window.first + i] += (
                    work.weights[i] * work.pmf[i] * window.share / window.norm
                )


@routine
def _centre_components(window: Window, p: float, marginal: float, out: Floats) -> None:
    """Write one unit's r_m - μ: the real parts, then the imaginary ones."""
    y, variance = 2 * p - 1, p * (1 - p)
    for m in range(0, window.frequencies, WIDTH):
        tan = load(window.tan, m)
        slope = tan * y
        imaginary = tan * (2 * variance) / multiply_add(slope, slope, 1.0)
        store(out, m, multiply_add(imaginary, slope, p - marginal))
        store(out, MAX_FREQUENCIES + m, imaginary)


@inline
def _add_covariances(window: Window, centred: Floats, out: Floats) -> None:
    """Add the window's part to the lower triangle."""
    for a in range(out.shape[0]):
        for m in range(0, window.frequencies, WIDTH):
            re, im = load(centred[a], m), load(centred[a], MAX_FREQUENCIES + m)
            re, im = complex_product(re, im, load(window.mix_re, m), load(window.mix_im, m))
            re, im = re * window.share, im * -window.share
            for b in range(a):
                product = re * load(centred[b], m)
                out[a, b] += simd.total(
                    multiply_add(im, load(centred[b], MAX_FREQUENCIES + m), product)
                )


@shared
def _with_components(traits: Traits, spare_rows: int) -> int:
    return 2 * MAX_FREQUENCIES * traits.width + workspace_size(traits, spare_rows)


@solver(_with_components, buffers=STATE_ROWS)
@kernel
def covariances(batch: Batch, task: Task, out: Floats, index: Integers) -> None:
    """The covariance of the indexed units, added to a zeroed `out`."""
    split = 2 * MAX_FREQUENCIES * index.size
    centred = task.scratch[:split].reshape(index.size, 2 * MAX_FREQUENCIES)
    work = make_workspace(task.scratch[split:], batch, task.start, task.stop)
    marginals = work.units[_FIRST]
    for row in range(task.start, task.stop):
        f, n_windows = cover_row(batch, row, task.solved, work, FULL_DEPTH)
        if not n_windows:
            continue
        mix_states(f, work, n_windows, FULL_DEPTH)
        for j in range(0, marginals.size, WIDTH):
            store(marginals, j, marginals_at(work, j))
        for w in range(n_windows):
            window = visit(w, f, work)
            for a in range(index.size):
                _centre_components(window, work.p[index[a]], marginals[index[a]], centred[a])
            _add_covariances(window, centred, out[row])
        for a in range(index.size):
            variance = marginals[index[a]] * (1 - marginals[index[a]])
            for b in range(a + 1):
                if index[a] == index[b]:
                    out[row, a, b] = variance
                out[row, b, a] = out[row, a, b]
