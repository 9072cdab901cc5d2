"""The rules for a request that wants a vector, a class or a score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.admission.request_input import RequestInput
from ferrule.admission.sampling import require_ids
from ferrule.admission.tokens import check_text, kept_length, tokenize
from ferrule.core.errors import Refusal, brief, too_long
from ferrule.core.params import given_fields
from ferrule.core.request import Pooling
from ferrule.model.abilities import Pooler
from ferrule.model.vocabulary import Vocabulary


def read_pooling(
    request_input: RequestInput, prompt: str | Sequence[int], pooler: Pooler, vocabulary: Vocabulary, context: int
) -> tuple[list[int], Pooling]:
    options, own = request_input.options, request_input.pooling
    task: Any = pooler.tasks[0] if request_input.task == "pool" else request_input.task
    if task not in pooler.tasks:
        raise Refusal(
            "task", f"cannot be served: the task is {brief(task)}, and this model does {' and '.join(pooler.tasks)}"
        )
    may_cut = request_input.cuts_any_embedding or pooler.dimensions(own.dimensions or 0)
    if own.dimensions and not (task == "embed" and may_cut):
        raise Refusal(
            "dimensions", f"is {own.dimensions}, but this model was not trained to be cut from {pooler.width}"
        )
    if own.prompt_name is not None and not (own.prompt_name in pooler.prompts and isinstance(prompt, str)):
        raise Refusal("prompt_name", f"needs text, and one of this model's names: {[*filter(None, pooler.prompts)]}")
    prefix, skipped = pooler.prompts.get(own.prompt_name, ""), 0
    texts: list[Any] = [prompt] if request_input.pair is None else [prompt, request_input.pair]
    if isinstance(prompt, str) or request_input.pair is not None:
        for text in texts:
            check_text(text, context)
        special = request_input.messages is None if options.add_special_tokens is None else options.add_special_tokens
        texts[0] = prefix + texts[0]
        encoding = vocabulary.encode_marked([text.lower() if pooler.lowers else text for text in texts], special)
        tokens, types, owners = encoding.ids, encoding.type_ids, encoding.sequence_ids
        if prefix and not pooler.pools_prompt:
            skipped = next((at for at, (_, end) in enumerate(encoding.offsets) if end > len(prefix)), 0)
    else:
        tokens = tokenize(prompt, False, vocabulary, context)
        types, owners = [0] * len(tokens), [0] * len(tokens)
    if not prompt or not tokens:
        raise Refusal("prompt", "is empty")
    keeps_head = given_fields(options).get("truncation_side") != "left"
    kept = _kept_positions(owners, kept_length(options, context, context) or len(tokens), keeps_head)
    if len(kept) > context:
        raise too_long("prompt", f"has {len(kept)} tokens", context, "; truncate_prompt_tokens can cut it")
    second = next((index for index, position in enumerate(kept) if types[position]), None)
    skipped = min(sum(position < skipped for position in kept), len(kept) - 1) if skipped else 0
    pooling = Pooling(
        task=task, second_text=second, activates=own.use_activation, dimensions=own.dimensions, skipped=skipped
    )
    tokens = [tokens[position] for position in kept]
    require_ids("prompt", tokens, vocabulary.model_size)
    return tokens, pooling


def _kept_positions(owners: list[int | None], most: int, keeps_head: bool) -> list[int]:
    """Special tokens stay. Of a pair, the longer text is cut first."""
    if len(owners) <= most:
        return list(range(len(owners)))
    special = [position for position, owner in enumerate(owners) if owner is None]
    if (room := most - len(special)) < 1:
        raise Refusal("truncate_prompt_tokens", f"is {most}, which this model's special tokens fill")
    short, long = sorted(([at for at, owner in enumerate(owners) if owner == text] for text in (0, 1)), key=len)
    share = min(len(short), room // 2)
    for positions, count in ((short, share), (long, room - share)):
        special += positions[:count] if keeps_head else positions[len(positions) - count :]
    return sorted(special)
