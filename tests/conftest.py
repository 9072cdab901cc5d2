import os
import shutil

import hypothesis
import openai
import pytest

from ferrule import LLM
from ferrule.model.vocabulary import Vocabulary
from tests.support import CROSS_ENCODER, EMBEDDER, EOS, SMALL, ServerThread, random_checkpoint, tokenizer_file

if not os.path.exists("/dev/nvidiactl"):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported, which PyTorch may do
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FERRULE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session")
def vocabulary():
    return Vocabulary(tokenizer_file(), 49152, [EOS])


@pytest.fixture(scope="session")
def llm():
    with LLM(SMALL) as llm:
        yield llm


@pytest.fixture(scope="session")
def server():
    with ServerThread() as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="session")
def embedder():
    with ServerThread(EMBEDDER) as server:
        yield server


@pytest.fixture(scope="session")
def cross_encoder():
    with ServerThread(CROSS_ENCODER) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a random Llama. Do not change it."""
    folder = tmp_path_factory.mktemp("tiny")
    random_checkpoint(folder)
    return folder


@pytest.fixture
def editable_model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")
