"""SmolLM3 on the CPU runner, against Transformers."""

import pytest

from tests.runners.parity import assert_exact
from tests.support import edit_json, random_checkpoint

SHAPE = {"vocab_size": 1003, "num_hidden_layers": 4, "pad_token_id": None, "bos_token_id": None}
WINDOW = {"use_sliding_window": True, "sliding_window": 19, "no_rope_layer_interval": 2}
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 256, "rope_theta": 5e6}


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bfloat16"},
        {"no_rope_layers": [0, 1, 1, 0], "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
        WINDOW,
        {"rope_parameters": YARN},
    ],
)
def test_it_matches_in_float32(tmp_path, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, "SmolLM3", **SHAPE | options))


def test_layers_that_are_not_listed_follow_from_the_interval(tmp_path):
    model = random_checkpoint(tmp_path, "SmolLM3", **SHAPE | WINDOW)
    edit_json(tmp_path / "config.json", no_rope_layers=None, layer_types=None, rope_parameters=None)
    assert_exact(tmp_path, model)
