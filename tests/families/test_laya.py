"""Laya with random weights, against its makers' own package."""

import json

import laya
import pytest
import torch
import transformers
from laya.common import DecisionModel
from safetensors.torch import save_file

from ferrule import LLM, Refusal, StartupError
from tests.support import EMBEDDER, edit_json

pytestmark = pytest.mark.full

CONFIG = {"encoder": "encoder", "head_layers": 2, "act_costs": {"ask": 1}, "max_len": 256, "head_max_len": 64}
CONFIG |= {"temperature": [0.7, 9, 1.3], "temperature_by_options": {"choice:11+": 2.0}}
STATE = {"message": "My kettle leaks [MASK] again.", "order": 7}
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"repair": "for faults", "sales": None}},
    "many": {
        "type": "choice",
        "instructions": "Which one? " * 20,
        "criteria": {str(n): "a long text " * 9 for n in range(12)},
    },
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["can wait", "this week", "today"]},
    "angry": {"type": "noul", "instructions": "Is the writer angry?", "criteria": {"true": "they complain"}},
}


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(EMBEDDER)
    ids = {"pad_token_id": 0, "bos_token_id": 101, "cls_token_id": 101, "eos_token_id": 102, "sep_token_id": 102}
    sizes = {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer), local_attention=16, **ids, **sizes)
    model = DecisionModel(transformers.ModernBertModel(config))
    weights = {name: each + 0.1 * torch.randn_like(each) for name, each in model.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    config.save_pretrained(tmp_path / "encoder")
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    (tmp_path / "rl_agent_config.json").write_text(json.dumps(CONFIG))
    return tmp_path


@pytest.mark.filterwarnings("ignore:laya")
def test_the_probabilities_are_those_of_its_own_code(folder):
    theirs = laya.load(str(folder), device="cpu").predict(STATE, QUESTIONS)["answers"]
    with LLM(folder, quantization="none") as llm:
        ours = llm.decide(STATE, QUESTIONS)
        with pytest.raises(Refusal, match=r"state.*256"):
            llm.decide("word " * 300, QUESTIONS)
    assert ours["angry"].score == pytest.approx(theirs["angry"]["noul"], abs=2e-4)
    for name in ("team", "many", "urgency"):
        probs = list(ours[name].probabilities.values())
        assert probs == pytest.approx(list(theirs[name]["probabilities"].values()), abs=2e-4)
        assert max(probs) - min(probs) > 0.005


def test_another_layout_of_options_is_refused(folder):
    edit_json(folder / "rl_agent_config.json", option_layout="parallel")
    with pytest.raises(StartupError, match="option_layout"):
        LLM(folder)
