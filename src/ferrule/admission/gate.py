"""Runs every rule on a draft, off the event loop."""

from __future__ import annotations

import asyncio
import json
from functools import lru_cache

from ferrule.admission.chat import ChatTemplate, read_messages
from ferrule.admission.constraint import read_schema
from ferrule.admission.draft import Draft
from ferrule.admission.prompt import fit, tokenize
from ferrule.admission.sampling import SamplingRules
from ferrule.config import Settings
from ferrule.constraints.guidance import Guidance
from ferrule.errors import Refusal
from ferrule.model import Model
from ferrule.request import Request


class Gate:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._vocabulary = model.vocabulary
        self._context = model.runner.context_length
        self._template = ChatTemplate(model.chat_template, model.named_tokens)
        self._sampling = SamplingRules(model.vocabulary, model.generation_config, settings.max_logprobs)
        guidance = Guidance(model.vocabulary)
        self._compile = lru_cache(64)(lambda param, schema: guidance.compile(json.loads(schema), param))

    async def admit(self, draft: Draft) -> Request:
        with draft.in_callers_words():
            return await asyncio.to_thread(self._admit, draft)

    def _admit(self, draft: Draft) -> Request:
        params, options = draft.checked()
        if params.max_tokens == 0 and not options.echo:
            raise Refusal("max_tokens", "should be at least 1, but is 0")
        schema = read_schema(draft.constraints)
        is_chat = draft.messages is not None
        prompt = self._template.render(read_messages(draft.messages), options) if is_chat else draft.prompt
        special = not is_chat if options.add_special_tokens is None else options.add_special_tokens
        tokens = tokenize(prompt, special, self._vocabulary, self._context)
        tokens, max_tokens = fit(tokens, params.max_tokens, options, self._context)
        return Request(
            prompt=tuple(tokens),
            sampling=self._sampling.resolve(params, max_tokens),
            constraint=self._compile(schema[0], json.dumps(schema[1])) if schema else None,
            priority=options.priority,
            cache_salt=options.cache_salt or "",
        )
