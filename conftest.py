"""What a plain run leaves out: the stress suite, and what needs torch where it is missing."""

from importlib.util import find_spec

# pytest collects an ignored folder all the same when it is named on the command line.
collect_ignore = ["tests/stress"]
collect_ignore_glob = [] if find_spec("torch") else ["*/*torch*.py"]


def pytest_report_header() -> list[str]:
    """A line about the tests that are left out for want of torch, which CI requires."""
    return ["torch is not installed, so its tests are left out"] if collect_ignore_glob else []
