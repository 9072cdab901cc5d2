"""From text, ids or messages to the token ids that the model reads."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

from ferrule.admission.request_input import Options
from ferrule.admission.sampling import require_ids
from ferrule.core.errors import Refusal, brief, context_exceeded, too_long
from ferrule.model.vocabulary import Vocabulary

# Far above any real text, and low enough that no prompt keeps the tokenizer busy for long.
_CHARACTERS_PER_TOKEN = 32
_LEAST_CHARACTER_LIMIT = 1_000_000


def require_text(param: str, is_available: bool) -> None:
    if not is_available:
        raise Refusal(param, "needs a tokenizer, and this server runs with --skip-tokenizer-init")


def check_text(text: str, context: int) -> None:
    _check_length(len(text), context)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Refusal("prompt", f"has a lone surrogate at character {error.start}") from None


def _check_length(length: int, context: int) -> None:
    limit = max(_LEAST_CHARACTER_LIMIT, context * _CHARACTERS_PER_TOKEN)
    if length > limit:
        raise too_long("prompt", f"has a length of {length}; the limit is {limit}", context)


def tokenize(prompt: str | Sequence[int], add_special_tokens: bool, vocabulary: Vocabulary, context: int) -> list[int]:
    if isinstance(prompt, str):
        check_text(prompt, context)
        tokens = vocabulary.encode(prompt, add_special_tokens)
    else:
        _check_length(len(prompt), context)
        tokens = list(prompt)
    require_ids("prompt", tokens, vocabulary.model_size)
    return tokens


def text_or_ids(param: str, prompt: object) -> str | list[int]:
    """For a door without a typed body. NumPy's integers count as ids."""
    if isinstance(prompt, str):
        return prompt
    if isinstance(prompt, list | tuple) and all(map(_is_id, prompt)):
        return [int(token) for token in prompt]
    raise Refusal(param, f"should be text or a list of token ids, but is {brief(prompt)}")


def _is_id(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def kept_length(options: Options, context: int, fitting: int) -> int | None:
    keep = options.truncate_prompt_tokens
    if keep is not None and (keep == 0 or keep > context):
        raise Refusal("truncate_prompt_tokens", f"is {brief(keep)}; use -1, or 1 to {context}")
    return max(1, fitting) if keep == -1 else keep


def truncated(tokens: list[int], options: Options, context: int, fitting: int) -> list[int]:
    keep = kept_length(options, context, fitting) or len(tokens)
    return tokens[-keep:] if options.truncation_side == "left" else tokens[:keep]


def answer_room(tokens: list[int], max_tokens: int | None, context: int, clamp: bool) -> int:
    """How many tokens may follow a prompt."""
    if not tokens:
        raise Refusal("prompt", "is empty")
    room = context - len(tokens)
    if room < 1:
        raise too_long("prompt", f"has {len(tokens)} tokens", context, ", the answer included")
    if max_tokens is not None and max_tokens > room and not clamp:
        fact = f"is {max_tokens}, but the prompt's {len(tokens)} tokens leave room for {room}"
        if max_tokens >= context:  # so a client must not take it for a reason to shorten its prompt
            raise Refusal("max_tokens", f"{fact}; lower it, or leave it out")
        raise context_exceeded("max_tokens", f"{fact}; lower it or shorten the prompt", context)
    return room if max_tokens is None else min(room, max_tokens)


def room_advice(max_tokens: int, room: int) -> str:
    """How an answer could get more tokens."""
    if max_tokens < room:
        return f"raise it from {max_tokens}, up to the {room} tokens that the prompt leaves"
    return f"the prompt leaves only {room} tokens, so shorten it or raise --max-model-len"
