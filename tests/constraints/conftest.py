import pytest

from tests.constraints.harness import Harness


@pytest.fixture(scope="session")
def harness(vocabulary):
    return Harness(vocabulary)
