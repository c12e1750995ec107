"""Leave out what needs torch where it is missing, and say so. CI requires it."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") else ["*/*torch*.py"]


def pytest_report_header() -> list[str]:
    """A line about the tests that are left out, if any are."""
    return ["torch is not installed, so its tests are left out"] if collect_ignore_glob else []
