import contextlib
import secrets

import pytest

from tests.support.apiserver import running_api_server
from tests.support.cluster import reserved_cluster

_CLUSTER = pytest.StashKey()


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


@pytest.fixture(autouse=True)
def patient_ray(monkeypatch):
    """A worker of Ray waits 40 s for its head, which may take longer beside other tests."""
    monkeypatch.setenv("RAY_NUM_REDIS_GET_RETRIES", "150")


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
