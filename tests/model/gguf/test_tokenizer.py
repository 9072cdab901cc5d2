"""Tokenizers built from a header give the ids of the tokenizers that they were converted from."""

from pathlib import Path
from unicodedata import is_normalized

import pytest
from gguf import TokenType
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from ferrule.core.errors import StartupError
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.gguf.header import read_header
from ferrule.model.gguf.metadata import Metadata
from ferrule.model.gguf.tokenizer import GgufTokenizer
from ferrule.model.vocabulary import Vocabulary
from tests.model.gguf.files import tokenizer_values
from tests.support import SMALL, llama_cpp_file

PARTS = ["<|im_end|>", "<think>", " ", "  ", "\n", "\r\n", "12345", "I'LL", "e\u0301", "naïve", "日本語", "👩‍🔬", "/"]
TEXTS = st.lists(st.text(max_size=8) | st.sampled_from(PARTS), max_size=12).map("".join)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SCORED = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -2.0, "bc": -1.0, "▁a": -3.0, "▁ab": -4.0}


def tokenizer_of(values):
    return GgufTokenizer(Metadata(Path("a.gguf"), values))


def sentencepiece(**more):
    kinds = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNUSED]
    values = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "<|end|>", "<think>", "[PAD4]", *BYTES, *SCORED],
        "token_type": [int(kind) for kind in kinds + [TokenType.BYTE] * 256 + [TokenType.NORMAL] * len(SCORED)],
        "scores": [0.0] * 261 + list(SCORED.values()),
        "bos_token_id": 1,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in (values | more).items()}


@pytest.mark.full
@pytest.mark.parametrize(("model", "pre"), [(SMALL, "smollm"), ("ibm-granite/granite-4.0-350m", "dbrx")])
def test_byte_level_ids_are_the_original_tokenizers(model, pre):
    original = Tokenizer.from_file(str(Checkpoint(model).require("tokenizer.json")))
    built = tokenizer_of(tokenizer_values(original, pre)).build()

    @given(TEXTS)
    @settings(max_examples=300)
    def compare(text):
        assert built.encode(text).ids == original.encode(text).ids

    compare()


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["llama-spm", "llama-bpe", "phi-3", "qwen2", "qwen35", "gemma-4", "gpt-2", "refact", "bert-bge"]
)
def test_ids_are_those_that_llama_cpp_records(name):
    path = llama_cpp_file(f"ggml-vocab-{name}.gguf")
    with path.open("rb") as stream:
        built = tokenizer_of(read_header(stream, path).values).build()
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    expected = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    assert len(expected) > 40
    for text, ids in zip(texts, expected, strict=False):
        if is_normalized("NFC", text):  # llama.cpp does not compose characters, as Qwen's tokenizer does
            assert built.encode(text, add_special_tokens=False).ids == ids


@pytest.mark.parametrize(
    ("more", "text", "pieces"),
    [
        ({}, "abc ab", ["<s>", "▁a", "bc", "▁ab"]),
        ({}, "é<think>a", ["<s>", "▁", "<0xC3>", "<0xA9>", "<think>", "▁a"]),
        ({"metaspace.prepend_scheme": "first"}, "a<think>a", ["<s>", "▁a", "<think>", "a"]),
        ({"add_space_prefix": False, "add_bos_token": False}, "ab ab", ["ab", "▁ab"]),
        ({"add_eos_token": True, "eos_token_id": 2}, "a", ["<s>", "▁a", "<|end|>"]),
    ],
)
def test_sentencepiece_merges_by_score(more, text, pieces):
    assert tokenizer_of(sentencepiece(**more)).build().encode(text).tokens == pieces


def test_wordpiece_is_read_back_from_the_converters_marks():
    tokens = ["[UNK]", "[CLS]", "[SEP]", "▁cafe", "s", "▁!"]
    values = {"model": "bert", "tokens": tokens, "token_type": [3, 3, 3, 1, 1, 1], "unknown_token_id": 0}
    values = {f"tokenizer.ggml.{key}": value for key, value in values.items()} | {"general.architecture": "bert"}
    encoding = tokenizer_of(values).build().encode("Cafés!", "tea")
    assert (encoding.ids, encoding.type_ids) == ([1, 3, 4, 5, 2, 0, 2], [0, 0, 0, 0, 0, 1, 1])


def test_unigram_takes_the_best_sum_of_scores():
    built = tokenizer_of(sentencepiece(model="t5")).build()
    assert built.encode(" abc  ab", add_special_tokens=False).tokens == ["▁a", "bc", "▁ab"]


def test_each_kind_of_token_keeps_its_meaning():
    tokenizer = tokenizer_of(sentencepiece())
    vocabulary = Vocabulary(tokenizer.build(), 269, tokenizer.end_ids())
    assert vocabulary.eos_ids == (2,)
    assert vocabulary.special_ids == {0, 1, 2}
    assert [vocabulary.pieces[token] for token in (3, 4, 5 + 0xC3, 268)] == [b"<think>", b"", b"\xc3", b" ab"]
    assert vocabulary.decode(vocabulary.encode("ab é")) == "ab é"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"model": "rwkv"}, "tokenizer.ggml.model to 'rwkv'.*--tokenizer"),
        ({"model": "gpt2", "pre": "viking"}, "tokenizer.ggml.pre to 'viking'.*--tokenizer"),
        ({"model": "gpt2", "pre": "qwen2", "merges": ["a z"]}, "its merges do not fit"),
    ],
)
def test_another_tokenizer_is_refused_by_name(more, message):
    with pytest.raises(StartupError, match=message):
        tokenizer_of(sentencepiece(**more)).build()


@pytest.mark.full
def test_gemma_4_has_its_start_and_its_ends_whatever_the_file_says():
    with (path := llama_cpp_file("ggml-vocab-gemma-4.gguf")).open("rb") as stream:
        values = dict(read_header(stream, path).values)
    tokens, kinds = list(values["tokenizer.ggml.tokens"]), list(map(int, values["tokenizer.ggml.token_type"]))
    kinds[end := tokens.index("<turn|>")] = int(TokenType.NORMAL)
    tokenizer = tokenizer_of(values | {"tokenizer.ggml.add_bos_token": False, "tokenizer.ggml.token_type": kinds})
    assert tokenizer.build().encode("Hello<turn|>").tokens == ["<bos>", "Hello", "<turn|>"]
    assert end in tokenizer.end_ids()
