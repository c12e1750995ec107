import re
import runpy
import sys

import matplotlib.pyplot as plt
import pytest

from tests.processes import python

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(tmp_path, monkeypatch, capsys):
    def run():
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["rbm", "demo"])
        monkeypatch.delitem(sys.modules, "rbm.__main__", raising=False)
        runpy.run_module("rbm", run_name="__main__")
        return capsys.readouterr()

    return run


def test_demo_learns_sparse_features_and_draws_them(demo, tmp_path):
    printed = demo()
    assert "40/40" in printed.err
    assert float(re.search(r"digits: ([\d.]+)%", printed.out)[1]) > 95
    assert float(re.search(r"([\d.]+) at most", printed.out)[1]) <= 10
    assert plt.imread(tmp_path / "filters.png").std() > 0.1


def test_without_matplotlib_the_demo_names_the_extra(demo, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in demo().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_the_commands_print_to_a_pipe_of_any_encoding(encoding):
    code = """
import contextlib, rbm.__main__ as command
with contextlib.suppress(SystemExit):
    command._main(["reproduce", "--help"])
command.reproduce = lambda *_: "the report holds \\N{GREEK SMALL LETTER LAMDA}"
command._main(["reproduce", "msr-usps"])
"""
    printed = python(code, PYTHONIOENCODING=encoding)
    assert "--search" in printed
    assert re.search(r"msr-usps +\d+ min", printed)
    assert printed.endswith("the report holds \\u03bb\n")
