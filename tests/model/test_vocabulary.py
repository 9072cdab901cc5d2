import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ferrule.model.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    """Mistral's kind of tokenizer: a leading space, and bytes as a fallback."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁ab"]
    model = models.BPE({p: i for i, p in enumerate(pieces)}, [("▁", "a"), ("▁a", "b")], byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.add_tokens(["<think>"])
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    tokenizer.save(str(path))
    return Vocabulary(path, 300, ["</s>"])


def test_pieces_agree_with_the_tokenizer(vocabulary):
    assert all(vocabulary.token_text(token) == vocabulary.decode([token]) for token in range(vocabulary.size))


@given(st.binary(max_size=20) | st.text().map(str.encode))
def test_spelling_is_exact(sentencepiece, text):
    assert b"".join(sentencepiece.pieces[token] for token in sentencepiece.spell(text)) == text


def test_spelling_adds_no_space_and_keeps_added_tokens_whole(sentencepiece):
    spelled = sentencepiece.spell(b"ab ab<think>")
    assert [sentencepiece.pieces[token] for token in spelled] == [b"a", b"b", b" ab", b"<think>"]


def test_text_that_looks_like_a_special_token_stays_text(vocabulary):
    spelled = vocabulary.spell(b"<|im_end|>")
    assert vocabulary.special_ids.isdisjoint(spelled)
    assert vocabulary.decode(spelled) == "<|im_end|>"


@pytest.mark.full
def test_spelling_stops_at_a_byte_that_the_model_cannot_write(vocabulary):
    assert vocabulary.decode(vocabulary.spell(b"a\x04b")) == "a"
