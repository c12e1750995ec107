"""Writing figures into the docs. As a script, it rewrites the papers' tables and the headlines."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.headlines import headlines
from rbm._experiments.reproduce import NAMES, report

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"


def update_page(page: Path, part: str, sections: Sequence[str]) -> None:
    """Replace what stands between a part's markers."""
    start, end = f"<!-- {part} -->", f"<!-- end of {part} -->"
    measured = "\n\n".join([start, *sections, end])
    text = re.sub(f"{start}.*{end}", lambda _: measured, page.read_text("utf-8"), flags=re.DOTALL)
    page.write_text(text, "utf-8")


def update_headlines() -> None:
    """Copy the main figures from their pages to the README."""
    update_page(ROOT / "README.md", "headlines", [headlines(DOCS)])


def _commits(document: dict) -> str:
    """Which code gave a result. A run may have used steps that earlier ones had finished."""
    steps = sorted(document["steps"], key=lambda step: step["finished"])
    commits = dict.fromkeys(f"`{step['commit'][:7]}`" for step in steps)
    return f"Computed at commit{'s' * (len(commits) > 1)} {', '.join(commits)}."


if __name__ == "__main__":
    for name in NAMES:
        if (path := ROOT / "results" / f"{name}.json").exists():
            document = json.loads(path.read_bytes())
            update_page(DOCS / "results.md", name, [report(document), _commits(document)])
    update_headlines()
