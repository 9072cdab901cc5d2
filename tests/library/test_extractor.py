"""`ferrule.Extractor`, its folder, and the other doors to the same records."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from ferrule import LLM, Extractor, Refusal, StartupError
from ferrule.cli import main
from ferrule.core.settings import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from tests.extraction.test_tagger import SCHEMA, examples
from tests.support import ServerThread, random_checkpoint

pytestmark = pytest.mark.full

TEXT = "This is Grace Hale. In ORD-900, the blender and the floor lamp broke."
RECORD = {"name": "Grace Hale", "things": ["blender", "floor lamp"], "order": "ORD-900"}
FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"tuned_format_{number}") for number in (1, 2))


@pytest.fixture(scope="module")
def extractor(tiny_model):
    with Extractor(SCHEMA, model=str(tiny_model)) as extractor:
        yield extractor.fit(examples())


@pytest.fixture(scope="module")
def saved(extractor, tmp_path_factory):
    extractor.save(folder := tmp_path_factory.mktemp("saved") / "orders")
    return folder


def test_it_is_fitted_measured_saved_and_loaded(extractor, saved):
    (found,) = extractor.extract([TEXT], details=True, use_tqdm=False)
    with pytest.warns(UserWarning, match="fewer than"):
        assert found.value == RECORD and extractor.evaluate([{"text": TEXT, "data": RECORD}], use_tqdm=False).f1 == 1
    with Extractor.load(saved) as loaded:
        assert loaded.extract(TEXT, details=True, use_tqdm=False) == [found]
        with pytest.raises(Refusal, match="fit a new one"):
            loaded.fit(examples())
    with pytest.raises(StartupError, match="already holds"):
        extractor.save(saved)


def test_it_needs_no_fitting(tiny_model):
    with Extractor({"type": "string", "x-quote": True}, model=str(tiny_model)) as extractor:
        assert extractor.extract("word", use_tqdm=False) == ["word"]


def test_every_door_gives_the_same_record(extractor, saved, tiny_model, tmp_path, capfd):
    def command(*flags):
        assert main(["extract", str(tmp_path / "in.txt"), "--details", *map(str, flags)]) == 0
        return json.loads(capfd.readouterr().out)

    (tmp_path / "in.txt").write_text(TEXT)
    (tmp_path / "examples.json").write_text(json.dumps(list(examples())))
    taught = ["--schema", json.dumps(SCHEMA), "--examples", tmp_path / "examples.json"]
    with ServerThread(tiny_model) as server:
        body = {"texts": [TEXT], "schema": SCHEMA, "examples": list(examples())}
        rows = [*server.http.post("/v1/extract", json=body).json()["records"], command(*taught, "--url", server.url)]
    rows += [command(*taught, "--model", tiny_model), command("--tuned", saved)]
    confidence = extractor.extract(TEXT, details=True, use_tqdm=False)[0].confidence
    assert [(row["data"], row["confidence"]) for row in rows] == [(RECORD, pytest.approx(confidence, abs=1e-5))] * 4


def test_a_folder_refuses_another_encoder(saved):
    Extractor.load(saved, encoder=ENGLISH_ENCODER).close()
    with pytest.raises(StartupError, match="is not the encoder"):
        Extractor.load(saved, encoder=MULTILINGUAL_ENCODER)


def test_a_folder_takes_a_copy_of_its_model_and_refuses_another(saved, tiny_model, tmp_path):
    Extractor.load(saved, model=str(shutil.copytree(tiny_model, tmp_path / "copy"))).close()
    random_checkpoint(tmp_path / "other", num_hidden_layers=2)
    with pytest.raises(StartupError, match="is not the model"):
        Extractor.load(saved, model=str(tmp_path / "other"))


@pytest.mark.parametrize("source", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize("damage", [np.zeros_like, lambda matrix: matrix * np.nan, lambda matrix: matrix[1:].copy()])
def test_damaged_weights_are_refused(source, tmp_path, damage):
    heads = shutil.copytree(source, tmp_path / "copy") / "heads.safetensors"
    tensors = safetensors.numpy.load_file(heads)
    safetensors.numpy.save_file(tensors | {"0.weights": damage(tensors["0.weights"])}, heads)
    with pytest.raises(StartupError, match="is damaged"):
        Extractor.load(heads.parent)


def test_a_folder_of_format_2_opens(tiny_model):
    with LLM(str(tiny_model), tuned=FORMAT_2) as llm:
        (found,) = llm.extract("My dog is sick", details=True, use_tqdm=False)
    assert found.value == {"code": "K3", "animal": "dog", "mark": 1}
    assert [each.source for each in found.values] == ["labels", "spans", "generator"]
