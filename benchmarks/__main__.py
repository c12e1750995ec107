"""Run every benchmark on one thread, and write the results to docs/performance.md."""

import argparse
from pathlib import Path

import numba
from threadpoolctl import threadpool_limits

import cardinf as ci

from . import report, workloads

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def main() -> None:
    """Measure, print and write."""
    argparse.ArgumentParser("python3 run.py benchmark", description=__doc__).parse_args()
    ci.set_num_threads(1)
    numba.set_num_threads(1)  # for the peers
    threadpool_limits(1)
    results = []
    for workload in (
        workloads.batches,
        workloads.tables,
        workloads.long_row,
        workloads.count_distribution,
        workloads.overheads,
        workloads.other_work,
    ):
        print(workload.__doc__, flush=True)
        results.extend(workload())
    marginals, counts = workloads.marginals_race(), workloads.counts_race()
    sections = [
        report.machine(),
        report.race_table("Marginals, 64 × 1,000, `exactly(100)`", marginals),
        report.race_table("Log-probability of every count, n = 10,000", counts, counts_errors=True),
        report.results_table(results),
    ]
    print(*sections, sep="\n\n")
    report.save_plot(marginals, counts, PAGE.with_suffix(".png"))
    report.update_page(PAGE, sections)


if __name__ == "__main__":
    main()
