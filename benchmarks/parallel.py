"""Training on Dask workers: speed, held-out quality and memory."""

import contextlib
import logging
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.boltzmann import mnist
from benchmarks.report import machine
from cardinf._runtime.compiler import compile_eagerly
from rbm import CaRBM
from rbm._experiments.runner.tables import table

_SEEDS = range(3)
_EPOCHS = 5
_N_TRAIN, _FIRST_HELD_OUT, _N_SCORED = 50_000, 52_000, 2000  # the rows between chose the settings


@contextlib.contextmanager
def _client(n_workers: int) -> Iterator[Client]:
    """New one-thread workers on loopback, with their kernels loaded."""
    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        client.run(compile_eagerly)
        _model(0, n_iter=1).fit(mnist()[0][:2000], client=client)
        yield client


def _model(seed: int, n_iter: int) -> CaRBM:
    return CaRBM(500, k=50, batch_size=100, n_iter=n_iter, random_state=seed)


def _spread(values: list[float], digits: int) -> str:
    return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def _fit_each(
    clients: dict[str, Client | None], n_iter: int = _EPOCHS
) -> dict[str, tuple[float, str, str]]:
    """The best seconds, and the held-out quality over the seeds. The clients take turns."""
    X = mnist()[0]
    train, held = X[:_N_TRAIN], X[_FIRST_HELD_OUT:]
    binary = (held[:_N_SCORED] > 0.5).astype(np.float32)
    seconds, errors, scores = ({name: [] for name in clients} for _ in range(3))
    for seed in _SEEDS:
        for name, client in clients.items():
            start = time.perf_counter()
            model = _model(seed, n_iter).fit(train, client=client)
            seconds[name].append(time.perf_counter() - start)
            residuals = held - model.inverse_transform(model.transform(held))
            errors[name].append(float(np.square(residuals).sum(axis=1).mean()))
            scores[name].append(model.score_samples(binary, n_terms=64).mean(dtype=float))
    return {
        name: (min(seconds[name]), _spread(errors[name], 2), _spread(scores[name], 1))
        for name in clients
    }


def _round_seconds(client: Client) -> float:
    """What a round costs beside its minibatches: here each worker has only one."""
    rows = mnist()[0][: 100 * len(client.nthreads())]
    start = time.perf_counter()
    _model(0, n_iter=50).fit(rows, client=client)
    return (time.perf_counter() - start) / 50


def workers() -> list[str]:
    """A CaRBM on MNIST, on one, two and eight workers."""
    _model(0, n_iter=1).fit(mnist()[0][:2000])
    with _client(1) as one, _client(2) as two:
        results = _fit_each({"No client": None, "One worker": one, "Two workers": two})
        rounds = [_round_seconds(two)]
    with _client(8) as eight:
        results |= _fit_each({"Eight workers on the same two cores": eight})
        results |= _fit_each({"The same for 15 epochs": eight}, 15)
        rounds.append(_round_seconds(eight))
    rows = []
    for name, (seconds, *quality) in results.items():
        speed = f"{results['One worker'][0] / seconds:.2f} × one" if name.startswith("Two") else ""
        rows.append((name, f"{seconds:.1f}", speed, *quality))
    header = "", "Seconds", "Speed", "Reconstruction error", "Pseudo-likelihood"
    overhead = (
        f"A round of one minibatch for each worker takes {rounds[0] * 1e3:.0f} ms with two "
        f"workers, and {rounds[1] * 1e3:.0f} ms with eight."
    )
    return [table(header, rows), overhead, machine(["dask"])]


def _peak_megabytes() -> float:
    if (status := Path("/proc/self/status")).exists():  # ru_maxrss is inherited from the parent
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def memory() -> list[str]:
    """The workers' peak memory, for MNIST on disk and for ten copies of it."""
    X, peaks = mnist()[0], {}
    for copies in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            chunks = da.from_array(X, (10_000, -1))
            da.to_npy_stack(folder, da.concatenate([chunks] * copies))
            with _client(2) as client:
                _model(0, n_iter=2).fit(da.from_npy_stack(folder, mmap_mode=None), client=client)
                peaks[copies] = max(client.run(_peak_megabytes).values())
    rows = [
        (
            f"{len(X) * copies:,}",
            f"{X.nbytes * copies / 1e6:,.0f}",
            f"{peak:.0f}",
            f"{peak / peaks[1]:.2f}",
        )
        for copies, peak in peaks.items()
    ]
    return [table(("Rows", "MB on disk", "Peak MB of a worker", "Ratio"), rows)]
