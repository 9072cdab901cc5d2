"""Runs every rule on a draft."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ferrule.admission.chat import ChatTemplate, read_messages
from ferrule.admission.constraint import as_source, read_constraint
from ferrule.admission.contract import Contract
from ferrule.admission.draft import Draft, Options
from ferrule.admission.prompt import fit, tokenize
from ferrule.admission.sampling import SamplingRules
from ferrule.admission.tools import Toolbox, read_toolbox
from ferrule.admission.unsupported import refuse_adapters, refuse_unsupported
from ferrule.config import Settings
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.pool import Overdue
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.steering import Steering
from ferrule.constraints.thought import Thought
from ferrule.errors import Refusal, brief
from ferrule.model import Language
from ferrule.params import SamplingParams
from ferrule.parsing.formats import thought_format_for
from ferrule.parsing.parser import Layout
from ferrule.request import Request

T = TypeVar("T")

_NEEDS_REASONING = "needs a chat with a reasoning model; see --reasoning-parser"


@dataclass(frozen=True)
class Admitted:
    request: Request
    contract: Contract


@dataclass(frozen=True)
class _Demand:
    """A request's constraint and tools, before compilation."""

    spec: Spec | None
    contract: Contract
    toolbox: Toolbox | None


async def _inline(work: Callable[[], T]) -> T:
    """For a small draft, the rules take less time than a change of thread does."""
    return work()


class Gate:
    def __init__(self, language: Language, context: int, settings: Settings) -> None:
        self._settings, self._context = settings, context
        self._vocabulary = language.vocabulary
        self.template = ChatTemplate(language.chat_template, language.named_tokens, settings.tool_call_parser)
        self._marks = thought_format_for(language.chat_template or "", settings.reasoning_parser)
        self._sampling = SamplingRules(language.vocabulary, language.generation_config, settings.max_logprobs)
        self.compiler = Compiler(language.vocabulary, settings.grammar_backend, settings.grammar_timeout)

    async def admit(self, draft: Draft, is_small: bool = False) -> Admitted:
        """The rules come in vLLM's order, which puts the constraint before the prompt."""
        run = _inline if is_small else asyncio.to_thread
        with draft.in_callers_words():
            params, options, demand = await run(partial(self._read, draft))
            contract = await self._compile(demand)
            return await run(partial(self._complete, draft, params, options, replace(demand, contract=contract)))

    async def vet(self, draft: Draft) -> Contract:
        """Compiles a draft's constraint and tools, and looks at nothing else."""
        with draft.in_callers_words():
            demand = await asyncio.to_thread(lambda: self._demand(draft, draft.checked()[1]))
            if demand.spec is None:
                raise Refusal(None, "The request has no constraint and no tool to call.")
            return await self._compile(demand)

    def tokenize(self, draft: Draft) -> list[int]:
        self._require_text("prompt", self._vocabulary.has_text)
        options = draft.checked()[1]
        toolbox = read_toolbox(options.tools, None, True)
        return self._tokens(draft, self._prompt(draft, options, toolbox), options)

    def detokenize(self, tokens: object, skip_special_tokens: bool) -> str:
        self._require_text("tokens", self._vocabulary.has_text)
        if not isinstance(tokens, list):
            raise Refusal("tokens", f"should be a list of token ids, but is {brief(tokens)}")
        with Draft(spelling={"prompt": "tokens"}).in_callers_words():
            return self._vocabulary.decode(
                tokenize(tokens, False, self._vocabulary, self._context), skip_special_tokens
            )

    def _read(self, draft: Draft) -> tuple[SamplingParams, Options, _Demand]:
        refuse_adapters(draft.fields)
        params, options = draft.checked()
        if params.max_tokens == 0 and not (options.echo or draft.may_only_score):
            raise Refusal("max_tokens", "should be at least 1, but is 0")
        self._sampling.check_logprobs(params)
        return params, options, self._demand(draft, options)

    def _complete(self, draft: Draft, params: SamplingParams, options: Options, demand: _Demand) -> Admitted:
        self._sampling.check_ids(params, options)
        self._check_options(draft, params, options)
        if isinstance(draft.prompt, str) or draft.messages is not None:
            self._require_text("prompt", not self._settings.skip_tokenizer_init)
        prompt, contract = self._prompt(draft, options, demand.toolbox), demand.contract
        if draft.messages is not None:
            contract = replace(contract, layout=self._with_thought(contract.layout, str(prompt), options))
        tokens = self._tokens(draft, prompt, options)
        tokens, max_tokens = fit(tokens, params.max_tokens, options, self._context, self._settings.allow_auto_truncate)
        request = Request(
            prompt=tuple(tokens),
            sampling=self._sampling.resolve(params, options, (len(tokens), max_tokens), draft.model_defaults),
            priority=-options.priority if self._settings.enable_priority_scheduling else options.priority,
            cache_salt=options.cache_salt or "",
        )
        return Admitted(self._constrained(request, params, draft, contract), contract)

    def _check_options(self, draft: Draft, params: SamplingParams, options: Options) -> None:
        if options.best_of > 1:
            raise Refusal("best_of", f"can be at most 1, but is {options.best_of}")
        refuse_unsupported(draft.fields)
        if options.data_parallel_rank not in (None, 0):
            raise Refusal(
                "data_parallel_rank", f"can only be 0 on one replica, but is {brief(options.data_parallel_rank)}"
            )
        if options.priority and self._settings.scheduling_policy == "fcfs":
            raise Refusal("priority", "cannot be honoured under --scheduling-policy fcfs")
        if self._marks is None and options.reasoning_effort not in (None, "none"):
            raise Refusal("reasoning_effort", _NEEDS_REASONING)
        if params.thinking_token_budget is not None and (self._marks is None or draft.messages is None):
            raise Refusal("thinking_token_budget", _NEEDS_REASONING)
        for name in ("stop", "stop_regex", "bad_words"):
            self._require_text(name, self._vocabulary.has_text or not draft.fields.get(name))

    def _require_text(self, param: str, is_available: bool) -> None:
        if not is_available:
            raise Refusal(param, "needs a tokenizer, and this server runs with --skip-tokenizer-init")

    def _prompt(self, draft: Draft, options: Options, toolbox: Toolbox | None) -> object:
        if draft.messages is not None:
            return self.template.render(read_messages(draft.messages), options, toolbox.tools if toolbox else [])
        if toolbox:
            raise Refusal("tools", "needs messages, not a plain prompt")
        return draft.prompt

    def _tokens(self, draft: Draft, prompt: object, options: Options) -> list[int]:
        special = draft.messages is None if options.add_special_tokens is None else options.add_special_tokens
        return tokenize(prompt, special, self._vocabulary, self._context)

    def _demand(self, draft: Draft, options: Options) -> _Demand:
        wanted = read_constraint(draft.constraints, self._settings)
        content = wanted.spec if wanted.param else None
        as_source("tools", options.tools)
        toolbox = read_toolbox(options.tools, options.tool_choice, options.parallel_tool_calls)
        if not toolbox or not toolbox.schemas:
            return _Demand(content, Contract(param=wanted.param, content=content), toolbox)
        if toolbox.named and content:
            raise Refusal("tool_choice", f"names a tool, which conflicts with {wanted.param}")
        form = self.template.tool_format
        contract = Contract(
            layout=Layout(tools=form, names=tuple(toolbox.schemas), prose_before_calls=content is None),
            param=f"tools or {wanted.param}" if content else "tools",
            content=content,
            arguments=toolbox.schemas,
            call_required=toolbox.required,
            named_tool=toolbox.named,
        )
        try:
            return _Demand(toolbox.constraint(form, content, wanted.spec), contract, toolbox)
        except ConstraintError as error:
            raise Refusal(wanted.param, f"cannot be enforced: {error}") from None

    def _with_thought(self, layout: Layout, prompt: str, options: Options) -> Layout:
        marks, end = self._marks, prompt.rstrip()
        if marks is None or end.endswith(marks.end):
            return layout
        is_open = end.endswith(marks.start) or (
            options.continue_final_message and end.rfind(marks.start) > end.rfind(marks.end)
        )
        declined = options.continue_final_message or options.template_variables().get("enable_thinking") is False
        return replace(layout, thought=marks, starts_in_thought=is_open) if is_open or not declined else layout

    async def _compile(self, demand: _Demand) -> Contract:
        if demand.spec is None:
            return demand.contract
        self._require_text(str(demand.contract.param), self._vocabulary.has_text)
        try:
            return replace(demand.contract, compiled=await self.compiler.compile(demand.spec))
        except ConstraintError as error:
            cause = "could not be compiled within its limits" if isinstance(error, Overdue) else "cannot be enforced"
            raise Refusal(demand.contract.param, f"{cause}: {error}") from None

    def _constrained(self, request: Request, params: SamplingParams, draft: Draft, contract: Contract) -> Request:
        vocabulary, layout, budget = self._vocabulary, contract.layout, params.thinking_token_budget
        on_length = params.on_length or self._settings.on_length or draft.on_length
        may_close = on_length == "close" if on_length else not contract.arguments  # tool calls get executed
        shown = vocabulary.spell_with_specials(layout.thought.start + layout.thought.end) if layout.thought else ()
        steering = None
        if contract.compiled:
            steering = Steering(contract.compiled, vocabulary, str(contract.param), may_close)
        constraint: Steering | Thought | None = steering
        if layout.thought and (steering or budget is not None):
            constraint = Thought(layout.thought, layout.starts_in_thought, budget, steering, vocabulary)
        if constraint and constraint.least_tokens > request.sampling.max_tokens:
            raise Refusal(
                "max_tokens",
                f"leaves room for {request.sampling.max_tokens} tokens, "
                f"but the shortest answer that satisfies {constraint.param} needs {constraint.least_tokens}",
            )
        sampling = replace(request.sampling, shown_special_ids=vocabulary.special_ids if steering else frozenset(shown))
        return replace(request, sampling=sampling, constraint=constraint)
