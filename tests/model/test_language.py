import json

import pytest

from ferrule import LLM, SamplingParams
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import load_language
from tests.support import CAT, edit_json


def vocabulary_with(folder, listed):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": listed}))
    return load_language(Checkpoint(str(folder)), Settings(model=str(folder)), size=49160).vocabulary


def test_tokens_that_only_the_tokenizer_config_lists_are_added(editable_model):
    listed = {"49153": {"content": "<|call|>", "special": True}, "49152": {"content": "<think>", "special": False}}
    vocabulary = vocabulary_with(editable_model, listed)
    assert vocabulary.encode("<|call|> cat<think>") == [49153, 2644, 49152]
    assert vocabulary.pieces[49152] == b"<think>"
    assert vocabulary.special_ids & {49152, 49153} == {49153}


@pytest.mark.parametrize("listed", [{"first": {"content": "a"}}, {"1": "a"}, {"1": {}}, ["a"]])
def test_a_wrong_list_of_tokens_is_named(editable_model, listed):
    with pytest.raises(StartupError, match="added_tokens_decoder"):
        vocabulary_with(editable_model, listed)


def test_a_text_models_own_end_token_counts(editable_model):
    edit_json(editable_model / "config.json", text_config={"eos_token_id": [CAT]})
    assert CAT in load_language(Checkpoint(str(editable_model)), Settings(), size=49152).vocabulary.eos_ids


def test_suppressed_tokens_are_not_written(editable_model):
    def first_token(**params):
        with LLM(editable_model) as llm:
            return llm.generate("Hi", SamplingParams(temperature=0, max_tokens=1, **params))[0].outputs[0].token_ids[0]

    liked = first_token()
    edit_json(editable_model / "generation_config.json", suppress_tokens=[liked, 10**7])
    assert first_token() != liked == first_token(logit_bias={liked: 0})
    edit_json(editable_model / "generation_config.json", suppress_tokens="all")
    with pytest.raises(StartupError, match="suppress_tokens"):
        first_token()
