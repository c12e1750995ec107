"""Other libraries on a UAI model, in a child process, since any of them can exhaust the machine."""

import collections
import math
import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.inputs import require
from cardinf._kernels.numerics.arrays import Floats

_MOST_SECONDS, _MOST_BYTES = {"cotengra": 30, "pyAgrum": 10}, 12 * 10**9

Marginals = dict[int, Floats]


class Network(NamedTuple):
    """A model with its evidence applied. Each scope is sorted, and has one table."""

    sizes: dict[int, int]
    tables: dict[tuple[int, ...], Floats]


def read(path: Path, evidence: dict[int, int]) -> Network:
    """What a peer is given, with the observed variables already sliced away."""
    words = iter(path.read_text().split()[1:])

    def counted(kind: type) -> list[int]:
        return [kind(next(words)) for _ in range(int(next(words)))]

    sizes = counted(int)
    tables: dict[tuple[int, ...], Floats] = {}
    for scope in [counted(int) for _ in range(int(next(words)))]:
        table = np.reshape(counted(float), [sizes[v] for v in scope])
        if free := [v for v in scope if v not in evidence]:
            table = table[tuple(evidence.get(v, slice(None)) for v in scope)]
            key = tuple(sorted(free))
            tables[key] = tables.get(key, 1.0) * table.transpose(np.argsort(free))
    return Network({v: sizes[v] for scope in tables for v in scope}, tables)


def _pyagrum(network: Network) -> Callable[[], Marginals]:
    (gum := require("pyagrum")).setNumberOfThreads(1)
    field = gum.MarkovRandomField()
    for v, size in network.sizes.items():
        field.add(gum.RangeVariable(f"v{v}", "", 0, size - 1))
    for scope, table in network.tables.items():
        factor = field.addFactor([f"v{v}" for v in scope])
        axes = [scope.index(int(name[1:])) for name in reversed(factor.names)]
        factor.fillWith(table.transpose(axes).ravel().tolist())

    def solve() -> Marginals:
        engine = gum.ShaferShenoyMRFInference(field)
        engine.makeInference()
        return {v: engine.posterior(f"v{v}").toarray() for v in network.sizes}

    return solve


def _cotengra(network: Network) -> Callable[[], Marginals]:
    """Its tree, run by `torch.einsum`. The marginals are the gradient of log Z."""
    cotengra, torch = require("cotengra"), require("torch")
    torch.set_num_threads(1)
    sizes = {v: size for v, size in network.sizes.items() if size > 1}
    tables = [
        (own, table.squeeze())
        for scope, table in network.tables.items()
        if (own := tuple(v for v in scope if v in sizes))
    ]

    def solve() -> Marginals:
        ones = {
            v: torch.ones(size, dtype=torch.float64, requires_grad=True)
            for v, size in sizes.items()
        }
        terms = [(scope, torch.from_numpy(table)) for scope, table in tables]
        terms += [((v,), own) for v, own in ones.items()]
        greedy = cotengra.RandomGreedyOptimizer(24, seed=0, parallel=False)
        tree = cotengra.array_contract_tree(
            [scope for scope, _ in terms], (), sizes, optimize=greedy
        )
        uses = collections.Counter(v for scope, _ in terms for v in scope)
        for i, j in tree.subtree_reconfigure().get_ssa_path():
            (left, a), (right, b) = terms[i], terms[j]
            uses.subtract(left + right)
            axes = {v: place for place, v in enumerate(dict.fromkeys(left + right))}
            uses.update(kept := tuple(v for v in axes if uses[v]))
            a_axes, b_axes, out_axes = ([axes[v] for v in scope] for scope in (left, right, kept))
            product = torch.einsum(a, a_axes, b, b_axes, out_axes)
            terms[i] = terms[j] = (), None
            terms.append((kept, product / product.detach().max()))
        slopes = torch.autograd.grad(terms[-1][1].log(), [*ones.values()])
        return {v: slope.numpy() for v, slope in zip(ones, slopes, strict=True)}

    return solve


PEERS = {"cotengra": _cotengra, "pyAgrum": _pyagrum}


def _serve(peer: str, network: Network, results: Connection) -> None:
    """Send the best of up to a second's runs, or why there is none."""
    resource = require("resource")
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    solve, best, spent = PEERS[peer](network), math.inf, 0.0
    threadpool_limits(1)
    signal.alarm(_MOST_SECONDS[peer])  # ends the process, even inside compiled code
    try:
        while spent < 1:
            start = time.perf_counter()
            marginals = solve()
            seconds = time.perf_counter() - start
            best, spent = min(best, seconds), spent + seconds
    except MemoryError:
        results.send("out of memory")
    except Exception as error:
        results.send(f"`{type(error).__name__}`")
    else:
        signal.alarm(0)
        results.send((best, marginals))


def run(peer: str, network: Network) -> tuple[float, Marginals] | str:
    """A peer's seconds and marginals, or how it failed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "pyagrum", "cotengra", "torch"])
    ours, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=_serve, args=(peer, network, theirs))).start()
    theirs.close()
    try:
        outcome: tuple[float, Marginals] | str | None = ours.recv()
    except EOFError:
        outcome = None
    process.join()
    is_late = process.exitcode == -signal.SIGALRM
    return outcome or (f"over {_MOST_SECONDS[peer]} s" if is_late else "crashed")
