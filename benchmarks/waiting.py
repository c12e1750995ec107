"""Whole processes with an empty kernel cache, beside the same with a full one."""

import re
import tempfile
from collections.abc import Iterator

from benchmarks.measure import process_seconds
from benchmarks.pages import DOCS
from benchmarks.report import machine
from rbm._experiments.runner.tables import table

_ROUNDS, _LONG = 3, 5.0  # a run of more seconds is made once
_EAGERLY = "from cardinf._runtime.compiler import compile_eagerly; compile_eagerly()\n"
_PRELUDE = "import numpy as np, cardinf as ci; r = np.random.default_rng(0)\n"
_QUERIES = "; d.marginals(), d.log_partition(), d.sample(10, rng=0), d.mode()"
_GRAPH = "from cardinf.graph import FactorGraph; g = FactorGraph(); "
_CHAIN = _GRAPH + (
    "n = {}; g.add_variables(range(n), r.normal(size=n)); "
    "g.add_edges([(j, j + 1) for j in range(n - 1)], 0.5); "
    "g.add_cardinality(range(n), ci.exactly({}))"
)
_ASK = "; g.infer(), g.mode(), g.sample(10, rng=0)"
_PROGRAMS = {
    "A row of 20": "d = ci.Cardinality(r.normal(size=20), ci.at_most(5))" + _QUERIES,
    "A row of 300": "d = ci.Cardinality(r.normal(size=300), ci.exactly(100))" + _QUERIES,
    "A row of 300, with a rough table": "d = ci.Cardinality(r.normal(size=300), np.sin)" + _QUERIES,
    "16 rows of 32, float32": (
        "d = ci.Cardinality(r.normal(size=(16, 32)).astype('f'), ci.exactly(4))" + _QUERIES
    ),
    "The Poisson binomial of 300 trials": (
        "from cardinf import stats; stats.poisson_binomial(r.random(300)).cdf(140)"
    ),
    "A conditional logit of 100 pairs": (
        "from cardinf import stats; "
        "stats.conditional_logit([0, 1] * 100, r.normal(size=(200, 2)), np.arange(200) // 2)"
    ),
    "A chain of 100 with `exactly(10)`": _CHAIN.format(100, 10) + _ASK,
    "A chain of 300 with `exactly(100)`": _CHAIN.format(300, 100) + _ASK,
    "A hidden Markov model of 100 steps and 3 states": _GRAPH
    + "g.add_categorical(range(100), r.normal(size=(100, 3))); "
    + "g.add_tables([(j, j + 1) for j in range(99)], np.eye(3))"
    + _ASK,
    "`CaRBM(8, k=2)` on 30 rows of 10": (
        "import rbm; X = r.random((30, 10)); rbm.CaRBM(8, k=2).fit(X).transform(X)"
    ),
    "The marginals of 256 rows of 1,000": (
        "ci.Cardinality(r.normal(0, 2, (256, 1000)), ci.at_most(100)).marginals()"
    ),
    "A chain of 100,000 with a count": _CHAIN.format(100_000, 30_000) + "; g.infer()",
    "A checked estimate for a grid of 40 × 40": _GRAPH
    + "import networkx as nx; grid = nx.grid_2d_graph(40, 40); "
    + "g.add_variables(list(grid), r.normal(size=1600)); g.add_edges(list(grid.edges), 1.0); "
    + "g.infer()",
}


def _blocks(page: str) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.M | re.S)


def _programs() -> Iterator[tuple[str, str]]:
    yield "The README's example", _blocks("../README.md")[0]
    yield "The five variables of [the graphs' page](graphs.md)", _blocks("graphs.md")[0]
    yield from ((name, _PRELUDE + code) for name, code in _PROGRAMS.items())
    for title, page in (
        ("First steps", "getting-started"),
        ("The guide", "guide"),
        ("Statistics", "stats"),
    ):
        yield f"[{title}]({page}.md), the whole page", "".join(_blocks(f"{page}.md"))


def _best_seconds(code: str, full: str) -> tuple[float, float]:
    process_seconds(["-c", _EAGERLY + code], full)
    cold, warm = [], []
    for _ in range(_ROUNDS):
        warm.append(process_seconds(["-c", code], full))
        if min(cold, default=0) < _LONG:
            with tempfile.TemporaryDirectory() as empty:
                cold.append(process_seconds(["-c", code], empty))
    return min(cold), min(warm)


def waiting() -> list[str]:
    """What a fresh install waits for."""
    rows = []
    with tempfile.TemporaryDirectory() as full:
        for name, code in _programs():
            cold, warm = _best_seconds(code, full)
            rows.append((name, f"{cold:.2f} s", f"{warm:.2f} s", f"{cold / warm:.1f}"))
            print(*rows[-1], sep="  ", flush=True)
    return [table(("Program", "Empty cache", "Full cache", "Ratio"), rows), machine([])]
