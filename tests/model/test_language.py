import json

import pytest

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import load_language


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
