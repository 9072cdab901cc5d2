"""The text model of a multimodal checkpoint, against Transformers."""

import json
import shutil

import pytest
import torch
import transformers

from ferrule import LLM, SamplingParams
from tests.families.test_gemma import GEMMA3, GEMMA4
from tests.families.test_ministral3 import MINISTRAL3
from tests.runners.parity import assert_exact
from tests.support import EOS, greedy, tokenizer_file

TEXT = {"hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 3, "num_attention_heads": 6}
TEXT |= {"num_key_value_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.1}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SQUARE = VISION | {"image_size": 32, "patch_size": 8}
MODELS = {
    "gemma 3": ("Gemma3", GEMMA3, SQUARE, {"mm_tokens_per_image": 4}),
    "gemma 4": ("Gemma4", GEMMA4, VISION | {"num_key_value_heads": 2, "position_embedding_size": 8}, {}),
    "ministral 3": ("Mistral3", MINISTRAL3 | {"model_type": "ministral3"}, SQUARE, {"image_token_index": 1003}),
    "mistral small": (
        "Mistral3",
        {"model_type": "mistral", "vocab_size": 1003},
        SQUARE,
        {"tie_word_embeddings": False},
    ),
}


def random_model(name, **changes):
    family, text, vision, options = json.loads(json.dumps(MODELS[name]))
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        text_config=TEXT | text | changes, vision_config=vision, **options
    )
    return getattr(transformers, f"{family}ForConditionalGeneration")(config).eval()


@pytest.mark.parametrize("as_on_the_hub", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_it_matches_in_float32(tmp_path, name, as_on_the_hub):
    model = random_model(name)
    model.save_pretrained(tmp_path, save_original_format=as_on_the_hub)
    assert_exact(tmp_path, model)


def test_an_adapter_of_the_whole_model_matches_peft(tmp_path):
    """The vision model has a q_proj too, and no text goes through that."""
    import peft

    model = random_model("gemma 3")
    model.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(model, config).eval()
    model.save_pretrained(tmp_path / "adapter")
    assert_exact(tmp_path / "base", model, adapter=tmp_path / "adapter")


@pytest.mark.full
def test_it_is_served_though_its_config_leaves_out_the_vocabulary_size(tmp_path):
    model = random_model("gemma 3", vocab_size=262208, eos_token_id=EOS, hidden_size=12)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["text_config"]["vocab_size"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_file(name), tmp_path / name)
    with LLM(tmp_path, runner="cpu", dtype="float32") as llm:
        (result,) = llm.generate("The keeper wrote", SamplingParams(temperature=0, max_tokens=4))
    assert result.outputs[0].token_ids == greedy(model, 4, input_ids=result.prompt_token_ids)
