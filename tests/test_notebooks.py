"""The notebooks run in their quick setting, and are committed with the outputs of a full run."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
COMPILING = "cardinf is compiling .*\n"  # what a cold cache adds


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def count_pictures(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    outputs = [out for out in outputs if not re.fullmatch(COMPILING, out.get("text", ""))]
    assert not [out for out in outputs if out.output_type == "error" or out.get("name") == "stderr"]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_committed_outputs_come_from_one_clean_run(notebook):
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert count_pictures(notebook) >= 2


@pytest.mark.slow
def test_the_quick_setting_draws_as_many_pictures(notebook, tmp_path, monkeypatch):
    if any("from pgmpy" in cell.source for cell in code_cells(notebook)):
        pytest.importorskip("pgmpy")
    monkeypatch.setenv("NOTEBOOK_QUICK", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    committed = count_pictures(notebook)
    NotebookClient(notebook, timeout=600).execute(cwd=FOLDER)
    assert count_pictures(notebook) == committed


def test_the_recorded_tables_are_the_manuals(notebook):
    page = (FOLDER.parent / "docs/results.md").read_text("utf-8")
    for cell in code_cells(notebook):
        if 'recorded("' in cell.source:
            assert cell.outputs[0].data["text/markdown"] in page
