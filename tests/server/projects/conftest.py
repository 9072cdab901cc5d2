import pytest

from tests.server.storage.harness import storing


@pytest.fixture(scope="module")
def served(tiny_model, tmp_path_factory):
    with storing(tiny_model, tmp_path_factory.mktemp("projects") / "data") as server:
        yield server
