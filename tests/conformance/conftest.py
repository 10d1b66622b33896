import pytest

from tests.support.apiserver import running_api_server


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    """Each worker of pytest-xdist starts its own."""
    with running_api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server
