"""Runs every rule on a draft, off the event loop."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from ferrule.admission.chat import ChatTemplate, read_messages
from ferrule.admission.constraint import as_source, read_constraint
from ferrule.admission.contract import Contract
from ferrule.admission.draft import Draft, Options
from ferrule.admission.prompt import fit, tokenize
from ferrule.admission.sampling import SamplingRules
from ferrule.admission.tools import Toolbox, read_toolbox
from ferrule.config import Settings
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.steering import Steering
from ferrule.constraints.thought import Thought
from ferrule.errors import Refusal
from ferrule.model import Language
from ferrule.params import SamplingParams
from ferrule.parsing.formats import thought_format_for
from ferrule.parsing.parser import Layout
from ferrule.request import Request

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


class Gate:
    def __init__(self, language: Language, context: int, settings: Settings) -> None:
        self._settings, self._context = settings, context
        self._vocabulary = language.vocabulary
        self.template = ChatTemplate(language.chat_template, language.named_tokens, settings.tool_call_parser)
        self._marks = thought_format_for(language.chat_template or "", settings.reasoning_parser)
        self._sampling = SamplingRules(language.vocabulary, language.generation_config, settings.max_logprobs)
        self.compiler = Compiler(language.vocabulary, settings.grammar_backend, settings.grammar_timeout)

    async def admit(self, draft: Draft) -> Admitted:
        with draft.in_callers_words():
            request, params, demand = await asyncio.to_thread(self._read, draft)
            contract = await self._compile(demand)
            return Admitted(self._constrained(request, params, draft, contract), contract)

    async def vet(self, draft: Draft) -> Contract:
        """Compiles a draft's constraint and tools, and looks at nothing else."""
        with draft.in_callers_words():
            demand = await asyncio.to_thread(lambda: self._demand(draft, draft.checked()[1]))
            if demand.spec is None:
                raise Refusal(None, "The request has no constraint and no tool to call.")
            return await self._compile(demand)

    def _read(self, draft: Draft) -> tuple[Request, SamplingParams, _Demand]:
        params, options = draft.checked()
        if params.max_tokens == 0 and not options.echo:
            raise Refusal("max_tokens", "should be at least 1, but is 0")
        demand, prompt, is_chat = self._demand(draft, options), draft.prompt, draft.messages is not None
        if is_chat:
            prompt = self.template.render(
                read_messages(draft.messages), options, demand.toolbox.tools if demand.toolbox else []
            )
            layout = self._with_thought(demand.contract.layout, prompt, options)
            demand = replace(demand, contract=replace(demand.contract, layout=layout))
        elif demand.toolbox:
            raise Refusal("tools", "needs messages, not a plain prompt")
        special = not is_chat if options.add_special_tokens is None else options.add_special_tokens
        tokens, max_tokens = fit(
            tokenize(prompt, special, self._vocabulary, self._context), params.max_tokens, options, self._context
        )
        request = Request(
            prompt=tuple(tokens),
            sampling=self._sampling.resolve(params, max_tokens),
            priority=options.priority,
            cache_salt=options.cache_salt or "",
        )
        if self._marks is None and options.reasoning_effort not in (None, "none"):
            raise Refusal("reasoning_effort", _NEEDS_REASONING)
        if params.thinking_token_budget is not None and not (self._marks and is_chat):
            raise Refusal("thinking_token_budget", _NEEDS_REASONING)
        return request, params, demand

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
            raise Refusal(wanted.param, str(error)) from None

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
        try:
            return replace(demand.contract, compiled=await self.compiler.compile(demand.spec))
        except ConstraintError as error:
            raise Refusal(demand.contract.param, f"cannot be enforced: {error}") from None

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
