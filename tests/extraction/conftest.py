import pytest

from ferrule import LLM


@pytest.fixture(scope="module")
def random_llm(tiny_model):
    with LLM(tiny_model, encoder=None) as llm:
        yield llm
