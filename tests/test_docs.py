"""The Python examples in the README and the docs run, page by page, and draw their pictures.

With CARDINF_REDRAW=1, those pictures replace the committed ones.
"""

import os
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from benchmarks.headlines import headlines

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
COMPILER = re.compile("import (torch|jax|numba)")
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] if COMPILER.search(code) else [])
    for page, code in EXAMPLES.items()
]


@pytest.mark.filterwarnings("error:.* has learned next to nothing")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    for library in re.findall("(?:import|from) (torch|pgmpy)", EXAMPLES[page]):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page.name, "exec"), {})
    plt.close("all")
    if page.parent.name == "examples":
        shown = re.findall(r"!\[.*\]\((.+)\)", page.read_text("utf-8"))
        assert sorted(shown) == sorted(picture.name for picture in tmp_path.glob("*.png"))
        for name in shown if os.environ.get("CARDINF_REDRAW") else []:
            shutil.copy(name, page.parent)


def test_the_headlines_are_the_benchmarks():
    assert headlines(ROOT / "docs") in (ROOT / "README.md").read_text("utf-8")
