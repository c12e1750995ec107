"""Run benchmarks, on one thread unless stated, and write their results into the docs."""

import argparse
import sys

import numba
from threadpoolctl import threadpool_limits

import cardinf as ci
from benchmarks import (
    adapters,
    boltzmann,
    defaults,
    densities,
    devices,
    parallel,
    processors,
    recipes,
    report,
    speed_map,
    stats,
    topics,
    training,
    waiting,
    workloads,
)
from benchmarks.graphs import (
    applications,
    chains,
    estimates,
    gaps,
    loopy,
    nltcs,
    structured,
    tagging,
    uai,
    wide,
)
from benchmarks.inputs import MissingDataError
from benchmarks.pages import DOCS, update_headlines, update_page
from cardinf._runtime.compiler import compile_eagerly


def inference() -> list[str]:
    """cardinf beside a sigmoid and its peers."""
    results = []
    for workload in (
        workloads.samples,
        workloads.two_threads,
        workloads.tables,
        workloads.concave_table,
        workloads.long_row,
        workloads.count_distribution,
        workloads.overheads,
        workloads.wide_logits,
    ):
        print(workload.__doc__, flush=True)
        results.extend(workload())
    marginals, counts = workloads.marginals_race(), workloads.counts_race()
    report.save_plot(marginals, counts, DOCS / "performance.png")
    return [
        report.race_table("Marginals, 64 × 1,000, `exactly(100)`", marginals),
        report.race_table("Log-probability of every count, n = 10,000", counts, counts_errors=True),
        report.results_table(results),
        report.machine(["scipy", "fast-poibin", "cps-sampling"]),
    ]


_GRAPHS = "graph-performance.md"
SUITES = {
    "inference": (inference, "performance.md"),
    "map": (speed_map.speed_map, "performance.md"),
    "waiting": (waiting.waiting, "performance.md"),
    "trained": (training.trained_logits, "performance.md"),
    "processors": (processors.processors, "performance.md"),
    "stats": (stats.statistics, "stats.md"),
    "uai": (uai.uai, _GRAPHS),
    "structured": (structured.structured, _GRAPHS),
    "chains": (chains.chains, _GRAPHS),
    "applications": (applications.applications, _GRAPHS),
    "gaps": (gaps.gaps, _GRAPHS),
    "tagging": (tagging.tagging, _GRAPHS),
    "nltcs": (nltcs.nltcs, _GRAPHS),
    "loopy": (loopy.loopy, _GRAPHS),
    "wide": (wide.wide, _GRAPHS),
    "estimates": (estimates.estimates, "graph-approximate.md"),
    "torch": (adapters.torch_layer, "torch.md"),
    "overheads": (adapters.overheads, "torch.md"),
    "launches": (devices.launches, "gpu.md"),
    "routing": (recipes.routing, "recipes.md"),
    "autoencoder": (recipes.autoencoder, "recipes.md"),
    "proportions": (recipes.proportions, "recipes.md"),
    "jax": (adapters.jax_calls, "jax.md"),
    "workers": (parallel.workers, "distributed.md"),
    "memory": (parallel.memory, "distributed.md"),
    "epochs": (training.epochs, "rbm-results.md"),
    "classifier": (boltzmann.classifier, "rbm-results.md"),
    "ais": (boltzmann.ais, "rbm-results.md"),
    "density": (boltzmann.density, "rbm-results.md"),
    "imputation": (boltzmann.imputation, "rbm-results.md"),
    "tables": (defaults.tables, "rbm-results.md"),
    "mlp": (defaults.beside_mlp, "rbm-results.md"),
    "shares": (densities.shares, "rbm-results.md"),
    "gaussians": (densities.gaussians, "rbm-results.md"),
    "mixed": (densities.mixed, "rbm-results.md"),
    "posts": (defaults.posts, "rbm-results.md"),
    "topics": (topics.topics, "topics.md"),
    "many-topics": (topics.many_topics, "topics.md"),
    "long-texts": (topics.long_texts, "topics.md"),
    "short-texts": (topics.short_texts, "topics.md"),
    "topic-shares": (topics.proportions, "topics.md"),
    "topic-growth": (topics.growth, "topics.md"),
}
GROUPS = {"graphs": [name for name, (_, page) in SUITES.items() if page == _GRAPHS]}
GROUPS["recipes"] = ["routing", "autoencoder", "proportions"]


def main() -> None:
    """Measure, print and write."""
    sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows has no ≥
    parser = argparse.ArgumentParser("python3 run.py benchmark", description=__doc__)
    names = ", ".join([*SUITES, *GROUPS])
    parser.add_argument("suites", nargs="*", help=f"any of {names}; by default all")
    chosen = parser.parse_args().suites
    if unknown := set(chosen) - {*SUITES, *GROUPS}:
        parser.error(f"no suite is called {unknown.pop()}; choose from {names}")
    compile_eagerly()
    ci.set_num_threads(1)
    numba.set_num_threads(1)  # for the peers
    threadpool_limits(1)
    for name in [part for each in chosen or SUITES for part in GROUPS.get(each, [each])]:
        measure, page = SUITES[name]
        print(f"\n{name}: {measure.__doc__}", flush=True)
        try:
            sections = measure()
        except MissingDataError as error:
            if name in chosen:
                parser.exit(1, f"Cannot run {name}: {error}\n")
            print(f"Not run: {error}")
            continue
        print(*sections, sep="\n\n", flush=True)
        update_page(DOCS / page, name, sections)
        update_headlines()


if __name__ == "__main__":
    main()
