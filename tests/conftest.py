import contextlib

import matplotlib
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

import cardinf as ci
from cardinf._runtime.compiler import compile_eagerly
from tests import ways
from tests.clusters import local_cluster

# No deadline: the first example of a test may have to compile a kernel.
_COMMON = {"deadline": None, "print_blob": True, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, database=None, **_COMMON)
settings.register_profile("thorough", max_examples=3000, derandomize=False, **_COMMON)
settings.load_profile("quick")

compile_eagerly()  # so that the clock never decides which way a test runs
matplotlib.use("agg")
pytest.register_assert_rewrite(
    "tests.checks", "tests.cardinf.graph.comparisons", "tests.cardinf.graph.trees"
)


@pytest.fixture(autouse=True)
def _interpreting_on_request(request):
    seconds = request.config.getoption("interpret")
    with ways.interpreting(seconds) if seconds else contextlib.nullcontext():
        yield


@pytest.fixture(params=["auto", "chain"])
def method(request):
    return request.param


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = ci.get_num_threads()
    yield ci.set_num_threads
    ci.set_num_threads(before)


@pytest.fixture(scope="module")
def _connection():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as connection:
        yield connection


@pytest.fixture
def client(_connection):
    """A Dask client with two workers; one that a test has killed is started again."""
    _connection.wait_for_workers(2, timeout=120)
    return _connection
