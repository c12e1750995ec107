import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import cardinf as ci

# No deadline: the first example of a test may have to compile a kernel.
_COMMON = {"deadline": None, "print_blob": True, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, database=None, **_COMMON)
settings.register_profile("thorough", max_examples=3000, derandomize=False, **_COMMON)
settings.load_profile("quick")

matplotlib.use("agg")
pytest.register_assert_rewrite("tests.checks")


@pytest.fixture(params=["auto", "chain"])
def method(request):
    return request.param


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = ci.get_num_threads()
    yield ci.set_num_threads
    ci.set_num_threads(before)
