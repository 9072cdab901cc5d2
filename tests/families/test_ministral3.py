"""Ministral 3 on the CPU runner, against Transformers."""

import pytest

from tests.runners.parity import assert_exact
from tests.support import random_checkpoint

ROPE = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 16.0, "original_max_position_embeddings": 32}
ROPE |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MINISTRAL3 = {"vocab_size": 1003, "head_dim": 16, "rope_parameters": ROPE}


@pytest.mark.parametrize("options", [{"tie_word_embeddings": True}, {"sliding_window": 21, "dtype": "bfloat16"}])
def test_it_matches_in_float32(tmp_path, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, "Ministral3", **MINISTRAL3 | options))
