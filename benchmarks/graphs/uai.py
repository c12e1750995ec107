"""Twenty models of the UAI 2014 competition, against its published answers and two peers."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.graphs import peers
from benchmarks.graphs.races import Row, checked_error, duration, ratio, unplanned
from benchmarks.inputs import data_file, require
from benchmarks.measure import best_times, peak_bytes
from benchmarks.report import format_error, machine
from cardinf._kernels.numerics.arrays import Floats
from cardinf.graph import FactorGraph, read_uai_evidence
from rbm._experiments.runner.tables import table

NAMES = (
    *("Promedus_24", "Promedus_26", "Grids_12", "CSP_12", "Segmentation_11", "Pedigree_12"),
    *("Grids_11", "DBN_11", "ObjectDetection_11"),
    *("ObjectDetection_47", "ObjectDetection_19", "CSP_11", "DBN_13", "Grids_18"),
    *(f"linkage_{number}" for number in (21, 22, 16, 20, 25, 11)),
)
_DIGITS = 6


class Published(NamedTuple):
    """A model, and its answers given the evidence."""

    path: Path
    graph: FactorGraph
    evidence: dict[int, int]
    probabilities: Floats
    log10_partition: float


def published(name: str) -> Published:
    """Read a model's four files."""
    path, evid, mar, pr = (
        data_file(f"uai/{name}.uai{end}", "graph-performance.md")
        for end in ("", ".evid", ".MAR", ".PR")
    )
    words = iter(mar.read_text().split()[1:])
    rows = [[float(next(words)) for _ in range(int(next(words)))] for _ in range(int(next(words)))]
    width = max(map(len, rows))
    probabilities = np.array([row + [0.0] * (width - len(row)) for row in rows])
    g, evidence = FactorGraph.from_uai(path), read_uai_evidence(evid)
    return Published(path, g, evidence, probabilities, float(pr.read_text().split()[1]))


def _peer_outcome(peer: str, model: Published) -> float | str:
    outcome = peers.run(peer, peers.read(model.path, model.evidence))
    if isinstance(outcome, str):
        return outcome
    seconds, marginals = outcome
    errors = [np.abs(p - model.probabilities[v, : len(p)]).max() for v, p in marginals.items()]
    return seconds if np.max(errors) < 1e-5 else "wrong"


def _row(name: str) -> Row:
    model = published(name)
    g, evidence = model.graph, model.evidence
    r = g.infer(evidence)
    # Within half a unit of the last published digit.
    error = checked_error(r.probabilities, model.probabilities, 0.501 * 10**-_DIGITS)
    log10_z = float(f"{r.log_partition / math.log(10):.{_DIGITS}g}")
    checked_error(log10_z, model.log10_partition, 0)
    (own,) = best_times(lambda: unplanned(g).infer(evidence).probabilities)
    outcomes = [_peer_outcome(peer, model) for peer in peers.PEERS]
    times = [seconds for seconds in outcomes if not isinstance(seconds, str)]
    return (
        name,
        f"{len(g.variables)}",
        format_error(error),
        f"{peak_bytes(lambda: unplanned(g).infer(evidence)) / 1e6:,.0f} MB",
        duration(own),
        *(each if isinstance(each, str) else duration(each) for each in outcomes),
        ratio(min(times) / own) if times else "",
    )


def uai() -> list[str]:
    """All marginals of the UAI models."""
    for module in "resource", "pyagrum", "cotengra", "cotengrust", "torch":
        require(module)
    header = "Model", "Variables", "Error", "Memory", "cardinf", *peers.PEERS
    return [
        table((*header, "Faster peer, × cardinf"), map(_row, NAMES)),
        machine(["cotengra", "torch", "pyagrum"]),
    ]
