import contextlib
import os
import secrets

import pytest

from tests.support.apiserver import running_api_server
from tests.support.cluster import reserved_cluster
from tests.support.components import need_module
from tests.support.folder import PROGRAMS
from tests.support.priority import precedence

_CLUSTER = pytest.StashKey()
# Five minutes each.
_RAY_WAITS = {
    "RAY_NUM_REDIS_GET_RETRIES": 150,
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": 300,
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": 300,
    "RAY_agent_register_timeout_ms": 300_000,
    "RAY_worker_register_timeout_seconds": 300,
}


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    """Each worker of pytest-xdist starts its own."""
    with running_api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


def pytest_configure(config):
    """Reserved before pytest-xdist starts its workers, so that they share one cluster."""
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    config.stash[_CLUSTER] = stack.enter_context(reserved_cluster())


@pytest.fixture
def patient_ray(monkeypatch):
    """For each test that starts Ray, whose parts give up on each other on a busy machine."""
    need_module("ray", "pip install --editable '.[conformance]'")
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS / "ray_site"), prepend=os.pathsep)
    for name, value in _RAY_WAITS.items():
        monkeypatch.setenv(name, str(value))
    # At Ray's default of 15, its workers get next to nothing of a core that others want.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    # No setting lengthens a raylet's wait for its agents, or that of `ray start` for the raylet.
    with precedence():
        yield


@pytest.fixture
def cluster(pytestconfig, folder, monkeypatch):
    """A new namespace of the real cluster, in which `kubectl` and `dcompile` now work."""
    whole = pytestconfig.stash[_CLUSTER]
    whole.start()
    own = whole.in_new_namespace(f"test-{secrets.token_hex(4)}")
    for name, value in own.environment.items():
        monkeypatch.setenv(name, value)
    yield own
    print(own.must("get", "jobs,pods,events"))  # pytest shows this if the test has failed
    own.must("delete", "namespace", own.namespace, "--wait=false")
