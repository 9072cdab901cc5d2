"""Keeps a user's text as text where it spells a control token, such as `<|im_end|>`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import accumulate

from ferrule.model.vocabulary import Vocabulary

_MARK = "\ue000ferrule-text\ue000"  # goes through the chat template, and shows where such a spelling has ended up


def controls_in(texts: Iterable[str], tokens: Iterable[int], vocabulary: Vocabulary) -> list[str]:
    """The control tokens among a prompt's `tokens` that these texts of it spell."""
    joined = _MARK.join(texts)
    spellings = (vocabulary.token_text(token) for token in vocabulary.special_ids.intersection(tokens))
    return [spelling for spelling in spellings if spelling and spelling in joined]


def marked(text: str, controls: Collection[str]) -> str:
    for control in controls:
        text = text.replace(control, _MARK + control)
    return text


def replace_unmarked(text: str, control: str, new: str) -> str:
    return (_MARK + control).join(piece.replace(control, new) for piece in text.split(_MARK + control))


def tokenize_marked(prompt: str, adds_special_tokens: bool, vocabulary: Vocabulary) -> list[int]:
    """A control token after a mark is spelled with ordinary tokens."""
    *before_marks, _ = pieces = prompt.split(_MARK)
    text, positions = "".join(pieces), set(accumulate(map(len, before_marks)))
    encoding, tokens = vocabulary.encode_marked([text], adds_special_tokens), []
    for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        is_text = token in vocabulary.special_ids and not positions.isdisjoint(range(start, end))
        tokens += vocabulary.spell(text[start:end].encode()) if is_text else [token]
    return tokens
