"""Runs every rule on a draft."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ferrule.admission.adapters import Adapters
from ferrule.admission.contract import Contract
from ferrule.admission.demands import Demand, Demands
from ferrule.admission.draft import Draft, Options
from ferrule.admission.inputs import Inputs, Prompt
from ferrule.admission.media.gallery import Picture
from ferrule.admission.pooling import read_pooling
from ferrule.admission.prompt import answer_room, require_text, tokenize
from ferrule.admission.sampling import SamplingRules
from ferrule.admission.tools import read_toolbox
from ferrule.admission.unsupported import refuse_unsupported
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import LoRARequest, SamplingParams
from ferrule.core.request import Adapter, Request, Sampling
from ferrule.core.settings import Settings
from ferrule.model.abilities import Abilities
from ferrule.model.language import Language

T = TypeVar("T")


@dataclass(frozen=True)
class Admitted:
    request: Request
    contract: Contract


@dataclass(frozen=True)
class _Reading:
    """What the rules before compilation have found."""

    draft: Draft
    adapter: Adapter | None
    params: SamplingParams
    options: Options
    demand: Demand


async def _inline(work: Callable[[], T]) -> T:
    """For a small draft, the rules take less time than a change of thread does."""
    return work()


class Gate:
    def __init__(
        self, language: Language, context: int, settings: Settings, abilities: Abilities | None = None
    ) -> None:
        self._settings, self._context = settings, context
        self._vocabulary = language.vocabulary
        self._abilities = abilities = abilities or Abilities()
        self.inputs = Inputs(language, context, settings, abilities)
        names = [settings.model, settings.name, str(language.config.get("_name_or_path"))]
        self.adapters = Adapters(abilities.adapters, names, settings)
        self._sampling = SamplingRules(language.vocabulary, language.generation_config, settings.max_logprobs)
        self._demands = Demands(language, settings, abilities, self.inputs.template.tool_format, context)
        self.compiler = self._demands.compiler

    def close(self) -> None:
        self.compiler.close()
        if self.inputs.gallery:
            self.inputs.gallery.close()

    async def divide(self, draft: Draft) -> list[Draft]:
        """A long recording becomes several drafts."""
        if not (self.inputs.encoder and self._abilities.hearing and draft.task == "generate"):
            return [draft]
        with draft.in_callers_words():
            return await asyncio.to_thread(self.inputs.encoder.windows, draft)

    async def admit(self, draft: Draft, request_id: str = "", is_small: bool = False) -> Admitted:
        """The rules come in vLLM's order, which puts the constraint before the prompt."""
        is_light = is_small and draft.embeddings is None and not isinstance(draft.fields.get("lora_path"), LoRARequest)
        run = _inline if is_light else asyncio.to_thread
        with draft.in_callers_words():
            if draft.task != "generate":
                return await run(partial(self._pooling, draft))
            reading = await run(partial(self._read, draft))
            reading = replace(
                reading, demand=replace(reading.demand, contract=await self._demands.compile(reading.demand))
            )
            if self.inputs.gallery is None:
                return await run(lambda: self._complete(reading, self._prompt(reading)))
            return await self._with_images(reading, await run(partial(self._prompt, reading)), request_id)

    async def vet(self, draft: Draft) -> Contract:
        """Compiles a draft's constraint and tools, and looks at nothing else."""
        with draft.in_callers_words():
            self._require_generation()
            demand = await asyncio.to_thread(lambda: self._demands.read(draft, draft.checked()[1]))
            if demand.spec is None:
                raise Refusal(None, "The request has no constraint and no tool to call.")
            return await self._demands.compile(demand)

    def read_prompt(self, draft: Draft) -> Prompt:
        options = draft.checked()[1]
        return self.inputs.read(draft, options, read_toolbox(options.tools, None, True))

    async def tokenize(self, draft: Draft) -> list[int]:
        require_text("prompt", self._vocabulary.has_text)
        prompt, gallery = await asyncio.to_thread(self.read_prompt, draft), self.inputs.gallery
        if not (gallery and prompt.images):
            return prompt.tokens
        items = await gallery.fetch(prompt.images, "")
        async with gallery.places:
            return gallery.expand(prompt.tokens, [picture for _, picture in await gallery.open(items, "", "")])

    def detokenize(self, tokens: object, skip_special_tokens: bool) -> str:
        require_text("tokens", self._vocabulary.has_text)
        if not isinstance(tokens, list):
            raise Refusal("tokens", f"should be a list of token ids, but is {brief(tokens)}")
        with Draft(spelling={"prompt": "tokens"}).in_callers_words():
            return self._vocabulary.decode(
                tokenize(tokens, False, self._vocabulary, self._context), skip_special_tokens
            )

    def _pooling(self, draft: Draft) -> Admitted:
        self.adapters.find(draft.fields.get("lora_path"))
        if self._abilities.pooler is None:
            raise Refusal("model", "generates, and does not embed, classify or score; serve a pooling model")
        options = draft.checked()[1]
        self._check_placement(options)
        self.inputs.images(draft)
        prompt = draft.prompt
        if draft.messages is not None:
            prompt = self.inputs.render(
                draft, options.model_copy(update={"add_generation_prompt": bool(options.add_generation_prompt)})
            )
        require_text("prompt", not (self._settings.skip_tokenizer_init and isinstance(prompt, str)))
        tokens, pooling = read_pooling(draft, prompt, options, self._abilities.pooler, self._vocabulary, self._context)
        request = Request(
            prompt=tuple(tokens), sampling=Sampling(max_tokens=0), pooling=pooling, priority=self._priority(options)
        )
        return Admitted(request, Contract())

    def _read(self, draft: Draft) -> _Reading:
        adapter = self.adapters.find(draft.fields.get("lora_path"))
        self._require_generation()
        params, options = draft.checked()
        if params.max_tokens == 0 and not (options.echo or draft.may_only_score):
            raise Refusal("max_tokens", "should be at least 1, but is 0")
        self._sampling.check_logprobs(params)
        return _Reading(
            draft, adapter, params, options, self._demands.with_quotable(draft, self._demands.read(draft, options))
        )

    def _require_generation(self) -> None:
        if self._abilities.pooler:
            raise Refusal("model", f"does not generate; it does {' and '.join(self._abilities.pooler.tasks)}")

    def _prompt(self, reading: _Reading) -> Prompt:
        draft, params, options = reading.draft, reading.params, reading.options
        self._sampling.check_ids(params, options)
        self._check_options(draft, params, options)
        if isinstance(draft.prompt, str) or draft.messages is not None:
            require_text("prompt", not self._settings.skip_tokenizer_init)
        return self.inputs.read(draft, options, reading.demand.toolbox)

    async def _with_images(self, reading: _Reading, prompt: Prompt, request_id: str) -> Admitted:
        gallery, salt = self.inputs.gallery, reading.options.cache_salt or ""
        if not (gallery and prompt.images):
            return await asyncio.to_thread(self._complete, reading, prompt)
        items = await gallery.fetch(prompt.images, salt)
        async with gallery.places:
            ids, pictures = zip(*await gallery.open(items, salt, reading.draft.id or request_id), strict=True)
            admitted = await asyncio.to_thread(self._complete, reading, prompt, pictures)
            embeddings = await gallery.encode(admitted.request.prompt, list(pictures))
        return replace(admitted, request=replace(admitted.request, embeddings=embeddings, media_ids=ids))

    def _complete(self, reading: _Reading, prompt: Prompt, pictures: Sequence[Picture] = ()) -> Admitted:
        draft, params, options, contract = reading.draft, reading.params, reading.options, reading.demand.contract
        if prompt.chat is not None:
            contract = replace(contract, layout=self._demands.with_thought(contract.layout, prompt.chat, options))
        tokens, embeddings, source = self.inputs.fit(prompt, list(pictures), draft, params, options)
        if draft.continuation:
            options = options.model_copy(update={"first_scored_position": len(tokens)})
            tokens = tokens + self._spelled(*draft.continuation)
        max_tokens = answer_room(tokens, params.max_tokens, self._context, self._settings.allow_auto_truncate)
        request = Request(
            prompt=tuple(tokens),
            sampling=self._sampling.resolve(params, options, (len(tokens), max_tokens), draft.model_defaults),
            priority=self._priority(options),
            cache_salt=options.cache_salt or "",
            adapter=reading.adapter,
            embeddings=embeddings,
            source=source,
        )
        return Admitted(self._demands.constrain(request, contract, draft, params, options), contract)

    def _spelled(self, text: str, ends: bool) -> list[int]:
        tokens = self._vocabulary.spell(wanted := text.encode(errors="replace"))
        if b"".join(self._vocabulary.pieces[token] for token in tokens) != wanted:
            raise Refusal("labels", f"holds one that this model cannot write: {brief(text)}")
        return [*tokens, *self._vocabulary.eos_ids[:ends]]

    def _priority(self, options: Options) -> int:
        return -options.priority if self._settings.enable_priority_scheduling else options.priority

    def _check_placement(self, options: Options) -> None:
        rank, size = options.data_parallel_rank, self._settings.data_parallel_size
        if rank not in (None, self._settings.data_parallel_rank):
            raise Refusal("data_parallel_rank", f"should be from 0 to {size - 1}, but is {brief(rank)}")
        if options.priority and self._settings.scheduling_policy == "fcfs":
            raise Refusal("priority", "cannot be honoured under --scheduling-policy fcfs")

    def _check_options(self, draft: Draft, params: SamplingParams, options: Options) -> None:
        if options.best_of > 1:
            raise Refusal("best_of", f"can be at most 1, but is {options.best_of}")
        refuse_unsupported(draft.fields)
        self._check_placement(options)
        self._demands.check_reasoning(draft, params, options)
        for name in ("stop", "stop_regex", "bad_words"):
            require_text(name, self._vocabulary.has_text or not draft.fields.get(name))
