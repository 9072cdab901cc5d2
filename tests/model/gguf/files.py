"""Writes GGUF files with the gguf package, and reads logits out of them."""

import json
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType

from ferrule.core.settings import Settings
from ferrule.runners.loading import load_model
from tests.runners.parity import in_steps

CONVERTED = Path(__file__).with_name("converted")  # by scripts/gguf_fixtures.py


def read(path):
    """Its values, and for each tensor its array and type."""
    reader = gguf.GGUFReader(path)
    values = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    return values, {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}


def write(path, values, tensors, **options):
    writer = gguf.GGUFWriter(path, values["general.architecture"], **options)
    for key, value in values.items():
        if value is not None and key != "general.architecture":
            writer.add_key_value(key, value, GGUFValueType.get_type(value))
    for name, entry in tensors.items():
        if entry is not None:
            writer.add_tensor(name, entry[0], raw_dtype=entry[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def edited(path, values={}, tensors={}, source="llama", **options):  # noqa: B006
    """A copy of a converted file. None removes a key or a tensor."""
    own_values, own_tensors = read(CONVERTED / f"{source}.gguf")
    return write(path, own_values | values, own_tensors | tensors, **options)


def floats(*shape):
    return np.ones(shape, np.float32), GGMLQuantizationType.F32


def tokenizer_values(tokenizer, pre):
    """The keys that the converter writes for a byte-level tokenizer."""
    stored, added = json.loads(tokenizer.to_str())["model"], tokenizer.get_added_tokens_decoder()
    tokens = [tokenizer.id_to_token(token) for token in range(tokenizer.get_vocab_size())]
    kinds = {
        token: gguf.TokenType.CONTROL if each.special else gguf.TokenType.USER_DEFINED for token, each in added.items()
    }
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kinds.get(token, gguf.TokenType.NORMAL)) for token in range(len(tokens))],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in stored["merges"]],
        "tokenizer.ggml.scores": None,
    }


def logits_of(name, tokens, **settings):
    runner = load_model(Settings(model=str(name), kv_cache_dtype="float32", threads=1, **settings)).runner
    return in_steps(runner, tokens, len(tokens))


def assert_as_converted(name, source="llama", **settings):
    expected = np.load(CONVERTED / f"{source}.npz")
    assert np.abs(logits_of(name, expected["tokens"].tolist(), **settings) - expected["logits"]).max() < 1e-3
