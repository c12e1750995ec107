"""The speed of default answers for wide graphs, and modes beside toulbar2."""

import functools
import lzma
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cardinf as ci
from benchmarks.graphs import families, loopy
from benchmarks.graphs.races import Row, duration, ratio, unplanned
from benchmarks.inputs import data_file, require
from benchmarks.measure import Job, best_times, peak_bytes, timed
from benchmarks.report import machine
from cardinf.graph import FactorGraph, IntractableError, read_uai_evidence
from rbm._experiments.runner.tables import table

_FINCHES = (
    (17, 14, 14, 13, 12, 11, 10, 10, 10, 6, 2, 2, 1),
    (4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3),
)
_PUBLISHED = {
    "Grids_26.uai": 3051.01,
    "Promedas_11.uai": -48.34,
    "ProteinFolding_19.uai": 5994.79,
    "Segmentation_11.uai": -316.86,
    "pedigree9.uai.xz": -282.997,
    "GeomSurf-7-gm256.uai.xz": -1078.43,
}
_SECONDS, _ROUNDING = 20, 0.005
_TOULBAR2 = f"""
import sys, pytoulbar2
solver = pytoulbar2.CFN(resolution=7, verbose=0)
solver.Read(sys.argv[1])
solver.Solve(timeLimit={_SECONDS})
"""


def _picture() -> FactorGraph:
    """That of the README."""
    y, x = np.indices((96, 96))
    truth = (abs(np.hypot(y - 40, x - 48) - 26) < 3) | ((abs(y - 82) < 3) & (abs(x - 48) < 35))
    image = truth + np.random.default_rng(0).normal(0, 1.1, truth.shape)
    g = families.spins((image.ravel() - 0.5) / 1.1**2 / 2, families.grid_pairs(96), 0.65)
    g.add_cardinality(range(truth.size), lambda c: -(((c - truth.sum()) / 10) ** 2) / 2)
    return g


def _on_threads(job: Job) -> list[float]:
    """Its seconds on one thread and on two."""
    times = []
    for n_threads in 2, 1:
        ci.set_num_threads(n_threads)
        times.insert(0, timed(job)[1])
    return times


def _cases() -> list[Row]:
    finches, picture = families.margins(np.zeros((13, 17)), *_FINCHES), _picture()
    finches.infer()  # loads the kernels
    r, seconds = timed(unplanned(finches).infer)
    error = r.log_partition - math.log(67_149_106_137_567_626)
    (rough,) = best_times(lambda: unplanned(picture).infer(method="approximate"))
    of_picture = _on_threads(lambda: unplanned(picture).infer())
    of_draws = _on_threads(lambda: loopy.grid(256, 0.5)().sample(100, rng=0))
    return [
        ("Darwin's finches: `infer`", duration(seconds)),
        ("· error of log Z, and its standard error", f"{error:.3f}; {r.log_partition_stderr:.3f}"),
        (
            "The README's picture: `infer`, on one thread and two",
            "; ".join(map(duration, of_picture)),
        ),
        ("· times belief propagation on one", "; ".join(ratio(t / rough) for t in of_picture)),
        (
            "· reading `log_partition`",
            duration(timed(getattr, picture.infer(), "log_partition")[1]),
        ),
        (
            "256 × 256 grid with a count: `sample(100)`, likewise",
            "; ".join(map(duration, of_draws)),
        ),
    ]


def _scaling() -> list[Row]:
    rows: list[Row] = []
    for name, query, make, sides in [
        ("Grid", "infer", lambda side: loopy.grid(side, 0.5), (64, 202)),
        ("Assignment", "infer", loopy.assignment, (60, 190)),
        ("Assignment", "mode", loopy.assignment, (316, 1000)),
    ]:
        times: list[float] = []

        def job(build: loopy.Build, query: str = query, times: list[float] = times) -> None:
            times.append(timed(getattr(build(), query))[1])

        less, more = (peak_bytes(functools.partial(job, make(side))) for side in sides)
        step = f"{name}, `{query}`, side {sides[0]:,} to {sides[1]:,}"
        rows.append((f"{step}: time, to {duration(times[1])}", f"{times[1] / times[0]:.1f} ×"))
        rows.append((f"· peak memory, to {more / 1e6:,.0f} MB", f"{more / less:.1f} ×"))
    return rows


def _toulbar2(path: Path, score: float) -> str:
    """The seconds, by its own log, until it first reached the score."""
    with tempfile.TemporaryDirectory() as folder:
        plain, content = Path(folder, path.name.removesuffix(".xz")), path.read_bytes()
        plain.write_bytes(lzma.decompress(content) if path.suffix == ".xz" else content)
        if (evidence := path.with_name(path.name + ".evid")).exists():
            shutil.copy(evidence, folder)
        done = subprocess.run(
            [sys.executable, "-c", _TOULBAR2, plain], capture_output=True, text=True
        )
    found = re.findall(r"New solution: \d+ energy: (\S+) .* (\S+) seconds", done.stdout)
    times = [float(seconds) for energy, seconds in found if -float(energy) >= score - _ROUNDING]
    return duration(times[0]) if times else f"over {_SECONDS} s"


def _modes(name: str, score: float) -> Row:
    path = data_file(f"uai/map/{name}", "graph-performance.md")
    g, evid = FactorGraph.from_uai(path), path.with_name(name + ".evid")
    evidence = read_uai_evidence(evid) if evid.exists() else None
    found, seconds = timed(lambda: g.modes(1, evidence, method="approximate"))
    try:
        proof = duration(timed(g.mode, evidence)[1])
    except IntractableError:
        proof = "refused"
    scores = (f"{x:.2f}" for x in (score, found.log_scores[0], found.bound))
    return name.partition(".")[0], *scores, duration(seconds), _toulbar2(path, score), proof


def wide() -> list[str]:
    """Estimates, draws and modes of wide graphs."""
    require("pytoulbar2")
    header = "Model", "Published", "Found", "Bound", "Time", "toulbar2 to the published", "Proof"
    modes = table(header, [_modes(*item) for item in _PUBLISHED.items()])
    return [
        table(("Work", "Measured"), [*_cases(), *_scaling()]),
        modes,
        machine(["scipy", "pytoulbar2"]),
    ]
