"""The rules for a request that wants a vector, a class or a score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tokenizers import Encoding

from ferrule.admission.request_input import RequestInput
from ferrule.admission.sampling import require_ids
from ferrule.admission.tokens import check_text, kept_length, tokenize
from ferrule.core.errors import Refusal, brief, in_callers_words, too_long
from ferrule.core.params import given_fields
from ferrule.core.request import Pooling
from ferrule.model.abilities import Pooler
from ferrule.model.vocabulary import Vocabulary


class PoolingRules:
    def __init__(self, pooler: Pooler, vocabulary: Vocabulary, context: int) -> None:
        self._pooler, self._vocabulary, self._context = pooler, vocabulary, context

    def read(
        self, inputs: Sequence[RequestInput], prompts: Sequence[str | Sequence[int]]
    ) -> list[tuple[list[int], Pooling]]:
        """The tokenizer takes all the texts at once."""
        texts: dict[bool, dict[int, list[str]]] = {True: {}, False: {}}  # by whether they get special tokens
        results = []
        for index, (each, prompt) in enumerate(zip(inputs, prompts, strict=True)):
            with in_callers_words(each.spelling):
                self._check(each, prompt)
                if isinstance(prompt, str) or each.pair is not None:
                    stated = each.options.add_special_tokens
                    texts[each.messages is None if stated is None else stated][index] = self._texts(each, prompt)
        encodings: dict[int, Encoding] = {}
        for adds_special, own in texts.items():
            if own:
                encodings |= zip(own, self._vocabulary.encode_all_marked(own.values(), adds_special), strict=True)
        for index, (each, prompt) in enumerate(zip(inputs, prompts, strict=True)):
            with in_callers_words(each.spelling):
                results.append(self._fit(each, prompt, encodings.get(index)))
        return results

    def _task(self, request_input: RequestInput) -> Any:
        return self._pooler.tasks[0] if request_input.task == "pool" else request_input.task

    def _check(self, request_input: RequestInput, prompt: str | Sequence[int]) -> None:
        pooler, own, task = self._pooler, request_input.pooling, self._task(request_input)
        if task not in pooler.tasks:
            raise Refusal(
                "task", f"cannot be served: the task is {brief(task)}, and this model does {' and '.join(pooler.tasks)}"
            )
        if own.dimensions and not (
            task == "embed" and (request_input.cuts_any_embedding or pooler.dimensions(own.dimensions))
        ):
            raise Refusal(
                "dimensions", f"is {own.dimensions}, but this model was not trained to be cut from {pooler.width}"
            )
        if own.prompt_name is not None and not (own.prompt_name in pooler.prompts and isinstance(prompt, str)):
            raise Refusal(
                "prompt_name", f"needs text, and one of this model's names: {[*filter(None, pooler.prompts)]}"
            )

    def _prefix(self, request_input: RequestInput) -> str:
        return self._pooler.prompts.get(request_input.pooling.prompt_name, "")

    def _texts(self, request_input: RequestInput, prompt: Any) -> list[str]:
        texts = [prompt] if request_input.pair is None else [prompt, request_input.pair]
        for text in texts:
            check_text(text, self._context)
        texts[0] = self._prefix(request_input) + texts[0]
        return [text.lower() for text in texts] if self._pooler.lowers else texts

    def _fit(
        self, request_input: RequestInput, prompt: str | Sequence[int], encoding: Encoding | None
    ) -> tuple[list[int], Pooling]:
        options, own, context = request_input.options, request_input.pooling, self._context
        tokens = tokenize(prompt, False, self._vocabulary, context) if encoding is None else encoding.ids
        if not prompt or not tokens:
            raise Refusal("prompt", "is empty")
        kept: Sequence[int] = range(len(tokens))
        if (most := kept_length(options, context, context)) and most < len(tokens):
            owners: list[int | None] = encoding.sequence_ids if encoding else [0] * len(tokens)
            kept = _kept_positions(owners, most, given_fields(options).get("truncation_side") != "left")
            tokens = [tokens[position] for position in kept]
        if len(kept) > context:
            raise too_long("prompt", f"has {len(kept)} tokens", context, "; truncate_prompt_tokens can cut it")
        require_ids("prompt", tokens, self._vocabulary.model_size)
        second, skipped = None, 0
        if encoding and any(types := encoding.type_ids):
            second = next((index for index, position in enumerate(kept) if types[position]), None)
        if encoding and not self._pooler.pools_prompt and (prefix := self._prefix(request_input)):
            in_prefix = next((at for at, (_, end) in enumerate(encoding.offsets) if end > len(prefix)), 0)
            skipped = min(sum(position < in_prefix for position in kept), len(kept) - 1)
        task = self._task(request_input)
        return tokens, Pooling(
            task=task,
            second_text=second,
            token_type=request_input.token_type,
            activates=own.use_activation,
            dimensions=own.dimensions,
            skipped=skipped,
        )


def _kept_positions(owners: list[int | None], most: int, keeps_head: bool) -> list[int]:
    """Special tokens stay. Of a pair, the longer text is cut first."""
    special = [position for position, owner in enumerate(owners) if owner is None]
    if (room := most - len(special)) < 1:
        raise Refusal("truncate_prompt_tokens", f"is {most}, which this model's special tokens fill")
    short, long = sorted(([at for at, owner in enumerate(owners) if owner == text] for text in (0, 1)), key=len)
    share = min(len(short), room // 2)
    for positions, count in ((short, share), (long, room - share)):
        special += positions[:count] if keeps_head else positions[len(positions) - count :]
    return sorted(special)
