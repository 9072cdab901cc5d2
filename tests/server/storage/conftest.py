import pytest

from tests.server.storage.harness import client_of, storing


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stored") / "data"


@pytest.fixture(scope="module")
def server(tiny_model, folder):
    with storing(tiny_model, folder) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)
