"""Each way of stretching rotary positions, against Transformers."""

import pytest

from tests.runners.parity import assert_exact
from tests.support import edit_json, random_checkpoint

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64, "rope_theta": 300.0}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta_fast": 6.0, "beta_slow": 2.0, "truncate": False},
        {"attention_factor": 0.8},
        {"mscale": 0.7, "mscale_all_dim": 1.3},
        {"factor": None},
    ],
)
def test_yarn(tmp_path, options):
    model = random_checkpoint(tmp_path, "Qwen3", vocab_size=1003, head_dim=32, rope_parameters=YARN | options)
    assert_exact(tmp_path, model)


def test_yarn_as_qwens_model_cards_have_it_added_to_a_config(tmp_path):
    model = random_checkpoint(tmp_path, "Qwen2", vocab_size=1003, rope_parameters=dict(YARN))
    scaling = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_theta=300, rope_scaling=scaling)
    assert_exact(tmp_path, model)
