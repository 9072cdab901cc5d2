"""The text that a schema's `x-quote` fields are spans of."""

from __future__ import annotations

from ferrule.admission.chat import user_texts
from ferrule.admission.draft import Draft
from ferrule.admission.prompt import check_text, tokenize
from ferrule.core.errors import Refusal
from ferrule.model.vocabulary import Vocabulary

MOST_CHARACTERS = 50_000  # twice as many pass the limits that bound a grammar


def quotable_texts(draft: Draft, param: str, vocabulary: Vocabulary, context: int) -> tuple[str, ...]:
    """The user's messages, or the prompt."""
    if draft.quotable is not None:
        texts = [draft.quotable]
    elif draft.messages is not None:
        texts = user_texts(draft.messages)
    elif draft.embeddings is not None or draft.window:
        raise Refusal(param, "has x-quote, which needs a prompt of text")
    elif isinstance(draft.prompt, str):
        texts = [draft.prompt]
    else:
        texts = [vocabulary.decode(tokenize(draft.prompt, False, vocabulary, context))]
    if (length := sum(map(len, texts))) > MOST_CHARACTERS:
        raise Refusal(param, f"has x-quote, which takes {MOST_CHARACTERS} characters of text, but there are {length}")
    for text in texts:
        check_text(text, context)
    return tuple(dict.fromkeys(filter(None, texts)))
