"""A table of cases with gaps on Bayesian networks, beside pyAgrum case by case."""

import gzip
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.graphs.races import Row, checked_error, duration, ratio, unplanned
from benchmarks.inputs import require
from benchmarks.measure import best_times, timed
from benchmarks.report import format_error, machine
from cardinf._kernels.numerics.arrays import Floats
from cardinf.graph import FactorGraph
from rbm._experiments.runner.tables import table

_N_CASES, _N_TRIED = 10_000, 100
_WORK = [
    *((name, 0.2) for name in ("alarm", "insurance", "barley", "generated")),
    ("alarm", 0.8),
]
_ENGINES = "LazyPropagation", "ShaferShenoyInference"


def _network(name: str) -> Any:
    """One of those that come with pgmpy. The files' tables are rounded, so they are normalised."""
    gum = require("pyagrum")
    if name == "generated":
        gum.initRandom(1)
        return gum.randomBN(n=40, ratio_arc=1.5, domain_size=4)
    packed = files(require("pgmpy")) / "utils" / "example_models" / f"{name}.bif.gz"
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / f"{name}.bif").write_bytes(gzip.decompress(packed.read_bytes()))
        network = gum.loadBN(str(path))
    for node in network.nodes():
        network.cpt(node).normalizeAsCPT()
    return network


def _graph_of(network: Any) -> FactorGraph:
    g, nodes = FactorGraph(), sorted(network.nodes())
    for variable in map(network.variable, nodes):
        g.add_categorical(
            [variable.name()], np.zeros(variable.domainSize()), states=variable.labels()
        )
    for conditional in map(network.cpt, nodes):
        with np.errstate(divide="ignore"):
            g.add_table(conditional.names[::-1], np.log(conditional.toarray()))
    return g


def _case_by_case(engine: Any, names: list[str], cases: list[dict[str, str]]) -> list[Floats]:
    """The posterior of each missing value."""
    found = []
    for case in cases:
        engine.setEvidence(case)
        engine.makeInference()
        found += [engine.posterior(name).toarray() for name in names if name not in case]
    return found


def _race(name: str, share: float) -> Row:
    g = _graph_of(network := _network(name))
    frame, names = g.to_frame(g.sample(_N_CASES, rng=0)), list(g.variables)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < share)
    cases = [{v: x for v, x in row.items() if type(x) is str} for row in frame.to_dict("records")]
    engines = [getattr(require("pyagrum"), kind)(network) for kind in _ENGINES]
    engine = min(engines, key=lambda each: timed(_case_by_case, each, names, cases[:_N_TRIED])[1])
    posteriors, theirs = timed(_case_by_case, engine, names, cases)
    (ours,) = best_times(lambda: dict(unplanned(g).infer(frame).marginals), seconds=1)
    found = (r := g.infer(frame)).probabilities[frame.isna().to_numpy()]
    error = checked_error(
        np.concatenate([own[: each.size] for own, each in zip(found, posteriors, strict=True)]),
        np.concatenate(posteriors),
        1e-9,
    )
    for case, log_z in zip(cases[:_N_TRIED], r.log_partition, strict=False):
        engine.setEvidence(case)
        error = max(error, checked_error(log_z, np.log(engine.evidenceProbability()), 1e-9))
    times = duration(ours), duration(theirs), ratio(theirs / ours)
    return name, f"{len(names)}", f"{share:.0%}", *times, format_error(error)


def gaps() -> list[str]:
    """The posterior of every missing value in 10,000 generated cases."""
    require("pandas")
    require("pyagrum").setNumberOfThreads(1)
    header = "Network", "Nodes", "Missing", "cardinf", "pyAgrum", "× cardinf", "Error"
    return [table(header, [_race(*each) for each in _WORK]), machine(["pandas", "pyagrum"])]
