"""The text that a schema's `x-quote` fields are spans of."""

from __future__ import annotations

from ferrule.admission.chat import user_texts
from ferrule.admission.request_input import RequestInput
from ferrule.admission.tokens import check_text, tokenize
from ferrule.core.errors import Refusal, TooLong
from ferrule.model.vocabulary import Vocabulary

MOST_CHARACTERS = 50_000  # the fuel of a quote's first mask is set for this many


def quotable_texts(request_input: RequestInput, param: str, vocabulary: Vocabulary, context: int) -> tuple[str, ...]:
    """The user's messages, or the prompt."""
    if request_input.quotable is not None:
        texts = [request_input.quotable]
    elif request_input.messages is not None:
        texts = user_texts(request_input.messages, only_last=request_input.options.quote_from == "last")
    elif request_input.embeddings is not None or request_input.window:
        raise Refusal(param, "has x-quote, which needs a prompt of text")
    elif isinstance(request_input.prompt, str):
        texts = [request_input.prompt]
    else:
        texts = [vocabulary.decode(tokenize(request_input.prompt, False, vocabulary, context))]
    if (length := sum(map(len, texts))) > MOST_CHARACTERS:
        raise TooLong(param, f"has x-quote, which takes {MOST_CHARACTERS} characters of text, but there are {length}")
    for text in texts:
        check_text(text, context)
    return tuple(dict.fromkeys(filter(None, texts)))
