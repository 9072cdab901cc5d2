"""Llama checkpoints with random weights and a made-up tokenizer, so that a benchmark needs no download."""

from __future__ import annotations

import json
import string
from collections.abc import Iterator
from itertools import count, islice, product
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from ferrule.bench.workloads import BOOKING, NOUNS, booking, structured

CONTEXT = 4096
_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "{% for each in messages %}{{ '<|im_start|>' + each.role + '\n' + each.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


class Shape(NamedTuple):
    layers: int
    hidden: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """Of one layer."""
        hidden, kv = self.hidden, self.hidden // self.heads * self.kv_heads
        heights = {"self_attn.q": hidden, "self_attn.k": kv, "self_attn.v": kv, "self_attn.o": hidden}
        heights |= {"mlp.gate": self.feed_forward, "mlp.up": self.feed_forward}
        return {name: (height, hidden) for name, height in heights.items()} | {"mlp.down": (hidden, self.feed_forward)}

    @property
    def layer_weights(self) -> int:
        return self.layers * sum(height * width for height, width in self.matrices.values())


SHAPES = {
    "1B": Shape(16, 2048, 8192, 32, 8, 128256),
    "8B": Shape(32, 4096, 14336, 32, 8, 128256),
    "small": Shape(1, 64, 96, 4, 2, 2048),
}


def save_model(folder: Path, shape: Shape, device: str, dtype: str) -> None:
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": dtype}
    config |= {"num_hidden_layers": shape.layers, "hidden_size": shape.hidden, "intermediate_size": shape.feed_forward}
    config |= {"num_attention_heads": shape.heads, "num_key_value_heads": shape.kv_heads, "tie_word_embeddings": False}
    config |= {"vocab_size": shape.vocabulary, "max_position_embeddings": CONTEXT, "bos_token_id": 0, "eos_token_id": 1}
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    files = {}
    for number, sizes in enumerate(_shards(shape)):
        tensors = {name: _random(size, device).to(getattr(torch, dtype)).cpu() for name, size in sizes.items()}
        save_file(tensors, folder / (file := f"model-{number}.safetensors"), {"format": "pt"})
        files |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    _save_tokenizer(folder, shape.vocabulary)


def give_window(folder: Path, window: int) -> None:
    """Makes a saved model into a Mistral, which has the same tensors."""
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": window}
    (folder / "config.json").write_text(json.dumps(config))


def save_encoder(folder: Path, layers: int, hidden: int) -> transformers.BertModel:
    sizes = {"hidden_size": hidden, "intermediate_size": 4 * hidden, "num_attention_heads": hidden // 64}
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=2048, num_hidden_layers=layers, **sizes))
    model.save_pretrained(folder)
    _save_tokenizer(folder, 2048)
    return model.eval()


def _random(size: tuple[int, ...], device: str) -> torch.Tensor:
    """A matrix keeps the length of its input, and a norm's weights are near 1."""
    return torch.randn(size, device=device) * size[-1] ** -0.5 + (len(size) == 1)


def _shards(shape: Shape) -> Iterator[dict[str, tuple[int, ...]]]:
    table, norm = (shape.vocabulary, shape.hidden), (shape.hidden,)
    yield {"model.embed_tokens.weight": table, "model.norm.weight": norm, "lm_head.weight": table}
    for layer in range(shape.layers):
        sizes = {f"{name}_proj": size for name, size in shape.matrices.items()}
        sizes |= {"input_layernorm": norm, "post_attention_layernorm": norm}
        yield {f"model.layers.{layer}.{name}.weight": size for name, size in sizes.items()}


def _save_tokenizer(folder: Path, size: int) -> None:
    """The workloads' words are tokens, so that prompts have their usual length. Runs of letters fill the rest."""
    bookings = [booking(Random(seed)) for seed in range(100)]
    texts = [f"{text} {json.dumps(truth)} {' '.join(NOUNS)}" for text, truth in bookings]
    texts.append(structured("Extract the booking.", "", BOOKING)["messages"][0]["content"])
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": _SPECIAL, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    saved = json.loads(tokenizer.to_str())
    ids = saved["model"]["vocab"]
    runs = ("".join(letters) for length in count(2) for letters in product(string.ascii_lowercase, repeat=length))
    fillers = (token for run in runs for token in (run, "Ġ" + run) if token not in ids)
    for token in islice(fillers, size - len(ids)):
        ids[token] = len(ids)
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": _TEMPLATE, "eos_token": _SPECIAL[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
