"""Converts a tiny random model of each family with llama.cpp's converter, and keeps Transformers' logits beside it.

python scripts/gguf_fixtures.py LLAMA_CPP_CLONE [NAME ...]
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

FOLDER = Path(__file__).parents[1] / "tests/model/gguf/converted"
VOCABULARY = ["</s>", *"abcdefghijklmno"]
TOKENS = np.random.default_rng(0).integers(0, len(VOCABULARY), 40)

SHAPE = {"vocab_size": len(VOCABULARY), "hidden_size": 32, "intermediate_size": 12, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SHAPE |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
TRAINED = {"original_max_position_embeddings": 16}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.5, **TRAINED}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 4.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [1.5, 3.0, 5.0]}
GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
GRANITE4 = GRANITE | {"shared_intermediate_size": 20, "num_local_experts": 0, "num_experts_per_tok": 0}
GRANITE4 |= {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_n_groups": 1, "mamba_d_conv": 3}
MAMBA = {"layer_types": ["mamba", "attention"], "position_embedding_type": "nope"}
SLIDING = {"sliding_window": 8, "head_dim": 4, "num_hidden_layers": 6, "hidden_size": 16}

# Each has Transformers' name for the family, and its settings.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("Llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rms_norm_eps": 0.01}),
    "llama3": ("Llama", {"rope_parameters": LLAMA3 | TRAINED, "tie_word_embeddings": True}),
    "mistral": ("Mistral", {"sliding_window": None, "rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "mixtral": ("Mixtral", EXPERTS),
    "ministral3": (
        "Ministral3",
        {"head_dim": 8, "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}},
    ),
    "smollm3": ("SmolLM3", {"no_rope_layers": [0, 1]}),
    "qwen2": ("Qwen2", {"rope_parameters": YARN}),
    "qwen3": ("Qwen3", {"head_dim": 12}),
    "qwen3_moe": (
        "Qwen3Moe",
        {"head_dim": 8, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "norm_topk_prob": True},
    ),
    "qwen3_5": (
        "Qwen3_5",
        {"head_dim": 16, "num_attention_heads": 2, "layer_types": ["linear_attention", "full_attention"]}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_conv_kernel_dim": 3}
        | {"linear_key_head_dim": 8, "linear_value_head_dim": 16},
    ),
    "phi3": ("Phi3", {"sliding_window": 8, "original_max_position_embeddings": 64}),
    "phi4": ("Phi3", {"rope_parameters": LONGROPE | {"partial_rotary_factor": 0.75}, **TRAINED}),
    "gemma3": (
        "Gemma3",
        SLIDING | {"query_pre_attn_scalar": 4, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma4": (
        "Gemma4",
        SLIDING
        | {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4, "global_head_dim": 16}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
        | {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": len(VOCABULARY)},
    ),
    "gemma4_keys_as_values": (
        "Gemma4",
        SLIDING
        | {"layer_types": ["sliding_attention", "full_attention"], "num_hidden_layers": 2, "global_head_dim": 16}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    ),
    "granite": ("Granite", GRANITE),
    "granite_moe": ("GraniteMoe", GRANITE | EXPERTS),
    "granite4": ("GraniteMoeHybrid", GRANITE4 | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"}),
    "granite4_mamba": ("GraniteMoeHybrid", GRANITE4 | MAMBA),
    "granite4_mamba_moe": ("GraniteMoeHybrid", GRANITE4 | MAMBA | EXPERTS),
    "lfm2": ("Lfm2", {"layer_types": ["conv", "full_attention"], "conv_L_cache": 4, "block_multiple_of": 4}),
}
ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": ("BertModel", {"layer_norm_eps": 0.01}),
    "xlm_roberta": ("XLMRobertaForSequenceClassification", {"type_vocab_size": 1, "id2label": {0: "no", 1: "yes"}}),
}


def random_model(kind_name: str, settings: dict[str, Any]) -> Any:
    """Its weights are exact in float16, which the file then holds."""
    torch.manual_seed(0)
    kind = getattr(transformers, kind_name)
    model = kind(kind.config_class(**json.loads(json.dumps(SHAPE | settings)))).eval()
    for name, weight in model.state_dict().items():
        weight.copy_(weight.normal_(1.0 if "norm" in name.lower() or "scalar" in name else 0.0, 0.3).half())
    return model


def save(model: Any, settings: dict[str, Any], folder: Path) -> None:
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    if "layer_types" in settings:  # Transformers renames Granite's, and the converter knows the published names
        config["layer_types"] = settings["layer_types"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": VOCABULARY}, "added_tokens": []}))


def convert(folder: Path, target: Path) -> None:
    import conversion
    import gguf

    hparams = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_class(conversion.get_model_architecture(hparams, conversion.ModelType.TEXT))
    if kind.supports_mtp_export:
        kind.no_mtp = True
    converter = kind(folder, gguf.LlamaFileType.MOSTLY_F16, target, model_name=target.stem)
    converter = getattr(converter, "impl", converter)

    def write_vocabulary() -> None:  # the converter takes only tokenizers that it knows
        writer = converter.gguf_writer
        writer.add_tokenizer_model("llama")
        tokens = ["</s>", "<s>", *VOCABULARY[2:]] if target.stem in ENCODERS else VOCABULARY
        kinds = [gguf.TokenType.CONTROL if token.startswith("<") else gguf.TokenType.NORMAL for token in tokens]
        writer.add_token_list(tokens)
        writer.add_token_scores([0.0] * len(VOCABULARY))
        writer.add_token_types(kinds)
        writer.add_eos_token_id(0)

    converter.set_vocab = write_vocabulary
    converter.write()


def main(clone: str, *names: str) -> None:
    sys.path[:0] = [clone, f"{clone}/gguf-py"]
    cases = {name: (f"{family}ForCausalLM", settings) for name, (family, settings) in CASES.items()} | ENCODERS
    for name in names or cases:
        kind_name, settings = cases[name]
        target = FOLDER / "encoders" / name if name in ENCODERS else FOLDER / name
        tokens = TOKENS.clip(min=1) if name in ENCODERS else TOKENS  # RoBERTa gives padding no position
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            model = random_model(kind_name, settings)
            logits = model(torch.tensor(tokens)[None], use_cache=False)[0][0].numpy()
            save(model, settings, Path(folder))
            convert(Path(folder), target.with_suffix(".gguf"))
        np.savez(target.with_suffix(".npz"), tokens=tokens, logits=logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
