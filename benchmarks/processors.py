"""The main figures with the kernels compiled for other processors, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile

import cardinf as ci
from benchmarks import workloads
from benchmarks.report import format_error
from cardinf._runtime.compiler import compile_eagerly
from rbm._experiments.runner.tables import table

_TARGETS = {
    "This processor": {},
    # Without its own list of features, numba would keep this processor's.
    "`haswell`": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""},
    "`generic`": {"NUMBA_CPU_NAME": "generic"},
}


def _measure_on(settings: dict[str, str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | settings | {"NUMBA_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, "-m", __name__], env=environment)
    return json.loads(printed)


def processors() -> list[str]:
    """Speed and error with AVX2, and with nothing newer than SSE2."""
    runs = [_measure_on(settings) for settings in _TARGETS.values()]
    rows = [(work, *(run[work] for run in runs)) for work in runs[0]]
    return [table(("Time as above (error)", *_TARGETS), rows)]


if __name__ == "__main__":
    compile_eagerly()
    ci.set_num_threads(1)
    results = [*workloads.batches(), next(workloads.samples())]
    print(
        json.dumps({r.work: f"{r.value:.2f} {r.unit} ({format_error(r.error)})" for r in results})
    )
