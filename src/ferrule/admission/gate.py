"""Runs every rule on an input."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ferrule.admission.adapters import Adapters
from ferrule.admission.constraint_rules import ConstraintRules, Uncompiled
from ferrule.admission.contract import Contract
from ferrule.admission.media.image_cache import EncodedImage
from ferrule.admission.old_turns import without_old_turns
from ferrule.admission.pooling import PoolingRules
from ferrule.admission.prompt import Prompt, PromptRules
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.salts import Salts
from ferrule.admission.sampling import SamplingRules
from ferrule.admission.schema_review import refuse_idle_schemas
from ferrule.admission.tokens import answer_room, require_text, tokenize
from ferrule.admission.tools import read_toolbox
from ferrule.admission.totals import Totals
from ferrule.admission.unsupported import refuse_unsupported
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import with_fields
from ferrule.core.request import Adapter, Request, Sampling
from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.model.abilities import Abilities
from ferrule.model.language import Language

T = TypeVar("T")

_POOLED_AT_ONCE = 64
_LIGHT_LENGTH = 4096  # in characters or tokens
_NO_SAMPLING, _NO_CONTRACT = Sampling(max_tokens=0), Contract()


@dataclass(frozen=True)
class Admitted:
    request: Request
    contract: Contract


@dataclass(frozen=True)
class _Reading:
    """What the rules before compilation have found."""

    request_input: RequestInput
    adapter: Adapter | None
    uncompiled: Uncompiled


async def _inline(work: Callable[[], T]) -> T:
    """For a small input, the rules take less time than a change of thread does."""
    return work()


class Gate:
    def __init__(
        self, language: Language, context: int, settings: Settings, abilities: Abilities | None = None
    ) -> None:
        self._settings, self._context = settings, context
        self._vocabulary = language.vocabulary
        self._abilities = abilities = abilities or Abilities()
        self.prompts = PromptRules(language, context, settings, abilities)
        names = [settings.model, settings.name, str(language.config.get("_name_or_path"))]
        self.adapters = Adapters(abilities.adapters, names, settings)
        # A transcript's own rules suppress tokens, and know when a constraint needs them.
        defaults = language.generation_config | ({"suppress_tokens": None} if abilities.speech else {})
        self._sampling = SamplingRules(language.vocabulary, defaults, settings.max_logprobs)
        self._constraints = ConstraintRules(language, settings, abilities, self.prompts.template.traits, context)
        self._pooling = PoolingRules(abilities.pooler, language.vocabulary, context) if abilities.pooler else None
        self.compiler = self._constraints.compiler
        self.salts = Salts()

    def close(self) -> None:
        self.compiler.close()
        if self.prompts.image_cache:
            self.prompts.image_cache.close()

    async def divide(self, request_input: RequestInput) -> list[RequestInput]:
        """A long recording becomes several inputs, and a long chat may lose its oldest turns."""
        if request_input.drops_old_turns:
            with in_callers_words(request_input.spelling):
                return [await asyncio.to_thread(without_old_turns, request_input, self._prompt_length, self._context)]
        if not (self.prompts.encoder and self._abilities.speech and request_input.task == "generate"):
            return [request_input]
        with in_callers_words(request_input.spelling):
            return await asyncio.to_thread(self.prompts.encoder.windows, request_input)

    async def admit_all(self, inputs: Sequence[RequestInput], request_id: str, is_small: bool) -> list[Admitted]:
        """The inputs of one request."""
        if all(each.task != "generate" for each in inputs):
            return await self._admit_pooled(inputs)
        admitted, totals = [], Totals()
        for request_input in inputs:
            admitted.append(await self.admit(request_input, request_id, is_small))
            with in_callers_words(request_input.spelling):
                totals.add(admitted[-1].request)
        return admitted

    async def admit(self, request_input: RequestInput, request_id: str = "", is_small: bool = False) -> Admitted:
        """The rules come in vLLM's order, which puts the constraint before the prompt."""
        if request_input.task != "generate":
            return (await self._admit_pooled([request_input]))[0]
        is_light = is_small and request_input.embeddings is None and request_input.lora_request is None
        has_costly_phrases = request_input.options.stop_regex or request_input.params.bad_words
        run = _inline if is_light and not has_costly_phrases else asyncio.to_thread
        with in_callers_words(request_input.spelling):
            reading = await run(partial(self._read, request_input))
            reading = replace(
                reading,
                uncompiled=replace(reading.uncompiled, contract=await self._constraints.compile(reading.uncompiled)),
            )
            if self.prompts.image_cache is None:
                return await run(lambda: self._complete(reading, self._prompt(reading)))
            return await self._with_images(reading, await run(partial(self._prompt, reading)), request_id)

    async def vet(self, request_input: RequestInput) -> Contract:
        """Compiles an input's constraint and tools, and looks at nothing else."""
        with in_callers_words(request_input.spelling):
            self._require_generation()
            uncompiled = await asyncio.to_thread(self._constraints.read, request_input)
            if uncompiled.spec is None:
                raise Refusal(None, "The request has no constraint and no tool to call.")
            await asyncio.to_thread(refuse_idle_schemas, uncompiled.contract)
            return await self._constraints.compile(uncompiled)

    def schema_warnings(self, request_input: RequestInput) -> list[Json]:
        """What is probably a mistake in an input's schema and in those of its tools."""
        with in_callers_words(request_input.spelling):
            return self._constraints.read(request_input).contract.warnings

    def read_prompt(self, request_input: RequestInput) -> Prompt:
        return self.prompts.read(request_input, read_toolbox(request_input.options.tools, None, True))

    async def tokenize(self, request_input: RequestInput) -> list[int]:
        require_text("prompt", self._vocabulary.has_text)
        prompt, image_cache = await asyncio.to_thread(self.read_prompt, request_input), self.prompts.image_cache
        if not (image_cache and prompt.images):
            return prompt.tokens
        items = await image_cache.fetch(prompt.images, salt := self._image_salt(request_input))
        async with image_cache.decodes:
            return image_cache.expand(prompt.tokens, [image for _, image in await image_cache.open(items, salt, "")])

    def detokenize(self, tokens: Sequence[int], skip_special_tokens: bool) -> str:
        require_text("tokens", self._vocabulary.has_text)
        with in_callers_words({"prompt": "tokens"}):
            return self._vocabulary.decode(
                tokenize(tokens, False, self._vocabulary, self._context), skip_special_tokens
            )

    def _image_salt(self, request_input: RequestInput) -> str:
        return self.salts.of_images(request_input.owner, request_input.options.cache_salt)

    def _prompt_length(self, request_input: RequestInput) -> int:
        return len(self.read_prompt(request_input).tokens)

    async def _admit_pooled(self, inputs: Sequence[RequestInput]) -> list[Admitted]:
        """In batches, which are short enough for an abort to come between them."""
        admitted: list[Admitted] = []
        totals = Totals()
        for first in range(0, len(inputs), _POOLED_AT_ONCE):
            batch = inputs[first : first + _POOLED_AT_ONCE]
            length = sum(len(each.prompt) + len(each.pair or "") for each in batch)
            is_plain = all(each.messages is None and each.lora_request is None for each in batch)
            is_light = is_plain and length <= _LIGHT_LENGTH and len(batch) == len(inputs)
            admitted += await (_inline if is_light else asyncio.to_thread)(partial(self._pooled, batch))
            with in_callers_words(batch[0].spelling):
                for each in admitted[first:]:
                    totals.add(each.request)
        return admitted

    def _pooled(self, inputs: Sequence[RequestInput]) -> list[Admitted]:
        prompts = []
        for each in inputs:
            with in_callers_words(each.spelling):
                prompts.append(self._pooled_prompt(each))
        assert self._pooling
        admitted = []
        for each, (tokens, pooling) in zip(inputs, self._pooling.read(inputs, prompts), strict=True):
            priority = self._priority(each.options)
            request = Request(prompt=tuple(tokens), sampling=_NO_SAMPLING, pooling=pooling, priority=priority)
            admitted.append(Admitted(request, _NO_CONTRACT))
        return admitted

    def _pooled_prompt(self, request_input: RequestInput) -> str | Sequence[int]:
        self.adapters.find(request_input.adapter)
        if self._pooling is None:
            raise Refusal("model", "generates, and does not embed, classify or score; serve a pooling model")
        options, prompt = request_input.options, request_input.prompt
        self._check_placement(options)
        if request_input.media or request_input.media_ids:
            self.prompts.images(request_input)
        if request_input.messages is not None:
            chat_options = with_fields(options, add_generation_prompt=bool(options.add_generation_prompt))
            prompt = self.prompts.render(request_input.messages, chat_options)
        require_text("prompt", not (self._settings.skip_tokenizer_init and isinstance(prompt, str)))
        return prompt

    def _read(self, request_input: RequestInput) -> _Reading:
        adapter = self.adapters.find(request_input.adapter)
        self._require_generation()
        params, options = request_input.params, request_input.options
        if params.max_tokens == 0 and not (options.echo or request_input.may_only_score):
            raise Refusal("max_tokens", "should be at least 1, but is 0")
        self._sampling.check_logprobs(params)
        declared = self._constraints.read(request_input)
        if declared.contract.warnings:
            refuse_idle_schemas(declared.contract)
        written = self._constraints.with_parsing(request_input, declared)
        uncompiled = self._constraints.with_quotable(request_input, written)
        return _Reading(request_input, adapter, self._constraints.with_prefill(request_input, uncompiled))

    def _require_generation(self) -> None:
        if self._abilities.pooler:
            raise Refusal("model", f"does not generate; it does {' and '.join(self._abilities.pooler.tasks)}")

    def _prompt(self, reading: _Reading) -> Prompt:
        request_input = reading.request_input
        self._sampling.check_ids(request_input.params, request_input.options)
        self._check_options(request_input)
        if isinstance(request_input.prompt, str) or request_input.messages is not None:
            require_text("prompt", not self._settings.skip_tokenizer_init)
        return self.prompts.read(request_input, reading.uncompiled.toolbox)

    async def _with_images(self, reading: _Reading, prompt: Prompt, request_id: str) -> Admitted:
        image_cache, salt = self.prompts.image_cache, self._image_salt(reading.request_input)
        if not (image_cache and prompt.images):
            return await asyncio.to_thread(self._complete, reading, prompt)
        items = await image_cache.fetch(prompt.images, salt)
        async with image_cache.decodes:
            ids, encoded_images = zip(
                *await image_cache.open(items, salt, reading.request_input.id or request_id), strict=True
            )
            admitted = await asyncio.to_thread(self._complete, reading, prompt, encoded_images)
            embeddings = await image_cache.encode(admitted.request.prompt, list(encoded_images))
        spans = image_cache.spans(admitted.request.prompt, encoded_images)
        return replace(admitted, request=replace(admitted.request, embeddings=embeddings, images=spans, media_ids=ids))

    def _complete(self, reading: _Reading, prompt: Prompt, encoded_images: Sequence[EncodedImage] = ()) -> Admitted:
        request_input, contract = reading.request_input, reading.uncompiled.contract
        params, options = request_input.params, request_input.options
        if prompt.chat is not None:
            layout = self._constraints.with_thought(contract, prompt.chat, options)
            contract = replace(contract, layout=layout, today=prompt.today)
        elif request_input.is_rendered_chat:
            contract = replace(contract, layout=self._constraints.with_bare_thought(contract, prompt.tokens, options))
        tokens, embeddings, source = self.prompts.fit(prompt, list(encoded_images), request_input)
        if request_input.continuation:
            tokens = [*tokens, *request_input.continuation]
            options = with_fields(options, first_scored_position=len(tokens) - 1)
        clamps = request_input.lowers_max_tokens or self._settings.allow_auto_truncate
        max_tokens = answer_room(tokens, params.max_tokens, self._context, clamps)
        sampling = self._sampling.resolve(params, options, (len(tokens), max_tokens), request_input.model_defaults)
        request = Request(
            prompt=tuple(tokens),
            sampling=replace(sampling, penalty_window=request_input.penalty_window),
            priority=self._priority(options),
            cache_salt=self.salts.of_prefixes(request_input.owner, options.cache_salt),
            adapter=reading.adapter,
            embeddings=embeddings,
            source=source,
        )
        return Admitted(self._constraints.constrain(request, contract, request_input), contract)

    def _priority(self, options: Options) -> int:
        return -options.priority if self._settings.enable_priority_scheduling else options.priority

    def _check_placement(self, options: Options) -> None:
        rank, size = options.data_parallel_rank, self._settings.data_parallel_size
        if rank not in (None, self._settings.data_parallel_rank):
            raise Refusal("data_parallel_rank", f"should be from 0 to {size - 1}, but is {brief(rank)}")
        if options.priority and self._settings.scheduling_policy == "fcfs":
            raise Refusal("priority", "cannot be honoured under --scheduling-policy fcfs")

    def _check_options(self, request_input: RequestInput) -> None:
        params, options = request_input.params, request_input.options
        if options.best_of > 1:
            raise Refusal("best_of", f"can be at most 1, but is {options.best_of}")
        refuse_unsupported(request_input.unsupported)
        self._check_placement(options)
        self._constraints.check_reasoning(request_input)
        phrases = {"stop": params.stop, "stop_regex": options.stop_regex, "bad_words": params.bad_words}
        for name, given in phrases.items():
            require_text(name, self._vocabulary.has_text or not given)
