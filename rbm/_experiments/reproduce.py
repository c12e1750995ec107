"""From an experiment's name to its files."""

import importlib
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .._io.files import writing
from ..plots import _pyplot
from .runner import provenance
from .runner.store import Json, Store, write_text
from .runner.study import Options, Study
from .runner.tables import table

# What each name reruns, and its minutes from an empty folder, as recorded on a shared core.
NAMES = {
    "carbm-classification": ("the CaRBM poster's table of eight tasks", 39),
    "carbm-sparsity": ("its histograms on the convex task", 3),
    "carbm-topics": ("its topics of the NIPS papers", 4),
    "msr-mnist": ("the MSR paper's Table 1", 84),
    "msr-layers": ("its Table 2", 51),
    "msr-usps": ("its Table 3", 11),
    "msr-newsgroups": ("its Table 4, and penalties of unequal size", 22),
    "msr-cifar10": ("its Table 5, with 4 GB of memory for each job", 65),
    "msr-figures": ("its Figures 1 to 5", 18),
    "combined": ("CaRBM with MSR, which neither paper has", 7),
}
SEARCHABLE = "msr-mnist", "msr-layers", "msr-usps", "msr-newsgroups", "msr-cifar10"
ON_TASKS = "carbm-classification", "carbm-sparsity", "combined"


def experiment(name: str) -> ModuleType:
    """A module with ``run(study)``, ``report(result)``, and perhaps ``draw(study, result)``."""
    return importlib.import_module(f".{name.replace('-', '.')}", __package__)


def reproduce(name: str, out: Path, options: Options, n_jobs: int = 1, client: Any = None) -> str:
    """Run what is not yet done, write the result and any figures, and return the report."""
    module = experiment(name)
    store = Store(out.absolute() / "store", verbose=n_jobs == 1 and client is None)
    if draw := getattr(module, "draw", None):
        _pyplot()  # better to miss it now than after the training
    store.folder.mkdir(parents=True, exist_ok=True)
    if client is not None:
        store.require_shared(client)
    study = Study(store, options, n_jobs, client)
    result = module.run(study)
    steps = list(study.records.values())
    document = {
        "name": name,
        "options": vars(options),
        "commit": study.commit,
        "versions": provenance.versions(),
        "finished": provenance.now(),
        "seconds": round(sum(step["seconds"] for step in steps), 3),
        "result": result,
        "steps": steps,
    }
    stem = "-".join([name, *(option for option, is_set in vars(options).items() if is_set)])
    paths = [out / f"{stem}.json"]
    write_text(paths[0], _dump(document))
    for part, figure in (draw(study, result) if draw else {}).items():
        if options.quick:
            figure.supxlabel("Shortened run (--quick)", color="firebrick")
        paths.append(out / f"{stem}-{part}.png")
        with writing(paths[-1]) as file:
            figure.savefig(file, format="png")
    if n_older := sum(step["commit"] != study.commit for step in steps):
        print(f"{n_older} steps ran at other commits; to redo them, change --out", file=sys.stderr)
    print(f"Wrote {', '.join(map(str, paths))}", file=sys.stderr)
    return report(document)


def report(document: Json) -> str:
    """A result file's tables, as Markdown."""
    result, options = document["result"], document["options"]
    parts = [experiment(document["name"]).report(result)]
    if options["quick"]:
        parts.insert(0, "Shortened run: its figures cannot be compared with the paper's.")
    if options["search"]:
        rows = [[name, *map(str, values.values())] for name, values in result["penalties"].items()]
        parts.append(table(["Penalty", "λ₁", "λ₂", "α"], rows))
    return "\n\n".join(parts)


def _dump(document: Json) -> str:
    """JSON with a line for each step and each part of the result: short, and easy to compare."""

    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    parts = ",\n  ".join(f"{text(key)}: {text(part)}" for key, part in document["result"].items())
    steps = ",\n  ".join(map(text, document["steps"]))
    fields = {key: text(value) for key, value in document.items()}
    fields |= {"result": f"{{\n  {parts}\n }}", "steps": f"[\n  {steps}\n ]"}
    return "{\n" + ",\n".join(f" {text(key)}: {field}" for key, field in fields.items()) + "\n}"
