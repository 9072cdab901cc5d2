"""The rules that steer an answer: its constraint, its tools and its thought."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ferrule.admission.constraint_fields import Wanted, as_source, read_constraint
from ferrule.admission.contract import Contract
from ferrule.admission.prefill import PARAM as PREFILL
from ferrule.admission.prefill import read_prefill
from ferrule.admission.quoting import quotable_texts
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.schema_review import schema_warnings
from ferrule.admission.tokens import require_text, room_advice
from ferrule.admission.tools import Toolbox, after_a_space, read_toolbox
from ferrule.constraints.child import Overdue
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.prefill import after_prefill
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError, Spec
from ferrule.constraints.steering import Steering
from ferrule.constraints.thought import OptionalThought, Thought, optional_thought
from ferrule.constraints.transcript import Transcript
from ferrule.core.errors import Refusal
from ferrule.core.quote import KEYWORD as QUOTE
from ferrule.core.quote import PARSE
from ferrule.core.request import Bias, Request
from ferrule.core.settings import Settings
from ferrule.model.abilities import Abilities
from ferrule.model.formats.traits import Traits
from ferrule.model.language import Language
from ferrule.model.parser import Layout

_NEEDS_REASONING = "needs a chat with a reasoning model; see --reasoning-parser"


@dataclass(frozen=True)
class Uncompiled:
    """A request's constraint and tools, before compilation."""

    spec: Spec | None
    contract: Contract
    wanted: Wanted
    toolbox: Toolbox | None


class ConstraintRules:
    def __init__(
        self, language: Language, settings: Settings, abilities: Abilities, traits: Traits, context: int
    ) -> None:
        self._vocabulary, self._settings, self._abilities = language.vocabulary, settings, abilities
        self._tool_format, self._marks, self._context = traits.tool_format, traits.thought_format, context
        self.compiler = Compiler(language.vocabulary, settings.grammar_backend, settings.grammar_timeout)

    def check_reasoning(self, request_input: RequestInput) -> None:
        """An effort passes, since clients send one whatever the model."""
        params = request_input.params
        is_chat = request_input.messages is not None or request_input.is_rendered_chat
        if request_input.needs_thought and (self._marks is None or not is_chat):
            raise Refusal("thinking", _NEEDS_REASONING)
        if params.thinking_token_budget is not None and (self._marks is None or not is_chat):
            raise Refusal("thinking_token_budget", _NEEDS_REASONING)
        if self._marks is None and request_input.is_rendered_chat:
            raise Refusal("require_reasoning", _NEEDS_REASONING)

    def read(self, request_input: RequestInput) -> Uncompiled:
        """As the caller has declared them."""
        options = request_input.options
        wanted = read_constraint(request_input.constraints, self._settings)
        as_source("tools", options.tools)
        toolbox = read_toolbox(options.tools, options.tool_choice, options.parallel_tool_calls)
        uncompiled = self._joined(wanted, toolbox, options)
        return replace(uncompiled, contract=replace(uncompiled.contract, warnings=schema_warnings(uncompiled.contract)))

    def with_parsing(self, request_input: RequestInput, declared: Uncompiled) -> Uncompiled:
        """With quotes in place of the fields that have `x-parse`."""
        contract, wanted, toolbox = declared.contract, declared.wanted, declared.toolbox
        if not (declared.spec and declared.spec.kind in ("json", "tags") and f'"{PARSE}"' in declared.spec.source):
            return declared
        from ferrule.admission.parsed_answers import CONTENT, ParsedAnswers  # Babel is slow to import

        param, content = str(contract.param), contract.content
        if (
            request_input.reads_only_tokens
            or self._settings.skip_tokenizer_init
            or (content and content.kind == "tags")
        ):
            raise Refusal(param, f"has {PARSE}, whose values cannot be put into tokens or structural tags; use x-quote")
        if request_input.options.continue_final_message:
            raise Refusal(PREFILL, f"cannot be combined with {PARSE}")
        schemas = contract.arguments | ({CONTENT: content.value} if content and content.kind == "json" else {})
        parsing = ParsedAnswers(param, schemas, request_input.options.locale)
        toolbox = toolbox and replace(toolbox, schemas=parsing.written_tools(toolbox.schemas))
        # Without content, any that was given is the named tool's own schema.
        wanted = replace(
            wanted, spec=parsing.written_content(content) or wanted.spec, param=wanted.param if content else None
        )
        written = self._joined(wanted, toolbox, request_input.options)
        return replace(written, contract=replace(written.contract, warnings=contract.warnings, parsing=parsing))

    def _joined(self, wanted: Wanted, toolbox: Toolbox | None, options: Options) -> Uncompiled:
        content = wanted.spec if wanted.param else None
        if not toolbox or not toolbox.schemas:
            spec = after_a_space(content) if content and self._spaces_answer(options, True) else content
            return Uncompiled(spec, Contract(param=wanted.param, content=content), wanted, toolbox)
        if toolbox.named and content:
            if content.kind != "json" or [content.value] != list(toolbox.schemas.values()):
                raise Refusal("tool_choice", f"names a tool, which conflicts with {wanted.param}")
            content = None  # instructor states the tool's own schema a second time
        form = self._tool_format
        if form.notation and self._settings.grammar_backend not in ("auto", "guidance"):
            raise Refusal("tools", f"are called in the {form.name} format, which needs the guidance backend")
        contract = Contract(
            layout=Layout(
                tools=form,
                names=tuple(toolbox.schemas),
                custom_names=toolbox.custom,
                prose_before_calls=content is None,
            ),
            param=f"tools or {wanted.param}" if content else "tools",
            content=content,
            arguments=toolbox.schemas,
            call_required=toolbox.required,
            named_tool=toolbox.named,
        )
        try:
            return Uncompiled(toolbox.constraint(form, content, wanted.spec), contract, wanted, toolbox)
        except ConstraintError as error:
            raise Refusal(wanted.param, f"cannot be enforced: {error}") from None

    def with_quotable(self, request_input: RequestInput, uncompiled: Uncompiled) -> Uncompiled:
        spec, param = uncompiled.spec, str(uncompiled.contract.param)
        if not (spec and spec.kind in ("json", "tags") and f'"{QUOTE}"' in spec.source):
            return uncompiled
        if self._settings.grammar_backend not in ("auto", "guidance"):
            raise Refusal(param, f"has {QUOTE}, which needs the guidance backend")
        return replace(
            uncompiled,
            spec=replace(spec, quotable=quotable_texts(request_input, param, self._vocabulary, self._context)),
        )

    def with_prefill(self, request_input: RequestInput, uncompiled: Uncompiled) -> Uncompiled:
        if self._abilities.encoder:  # the messages go to the encoder, and the decoder's answer is whole
            return uncompiled
        prefill = read_prefill(request_input, uncompiled.contract, self._marks, self._context)
        return replace(uncompiled, contract=replace(uncompiled.contract, prefill=prefill)) if prefill else uncompiled

    def _spaces_answer(self, options: Options, is_constrained: bool) -> bool:
        """Whether the model begins with a space that is no part of the answer. Only llguidance can allow for it."""
        if is_constrained and self._settings.grammar_backend not in ("auto", "guidance"):
            return False
        begins_text = self._abilities.encoder is not None and not options.decoder_prompt
        return self._abilities.speech is not None or (begins_text and self._vocabulary.spaces_first_word)

    def with_thought(self, contract: Contract, prompt: str, options: Options) -> Layout:
        marks, layout, end = self._marks, contract.layout, prompt.rstrip()
        if marks is None or end.endswith(marks.end):
            return layout
        if end.endswith(marks.start.rstrip()) or (
            options.continue_final_message and end.rfind(marks.start) > end.rfind(marks.end)
        ):
            return replace(layout, thought=marks, starts_in_thought=True)
        expected = options.wants_thought(marks.switch)
        if expected is None:
            expected = marks.cue in prompt if marks.cue else marks.by_default
        begins_freely = contract.content is None and not contract.call_required
        if options.continue_final_message or not (expected or begins_freely):
            return layout
        return replace(layout, thought=marks, expects_thought=expected)

    def with_bare_thought(self, contract: Contract, prompt: list[int], options: Options) -> Layout:
        """For a caller that parses the tokens itself, and takes all that follows the end mark for the answer."""
        layout = self.with_thought(contract, self._vocabulary.decode(prompt), options)
        return replace(layout, thought=layout.thought and replace(layout.thought, gap="", answer_end=""))

    async def compile(self, uncompiled: Uncompiled) -> Contract:
        if uncompiled.spec is None:
            return uncompiled.contract
        contract = uncompiled.contract
        require_text(str(contract.param), self._vocabulary.has_text)
        try:
            compiled = await self.compiler.compile(uncompiled.spec)
        except ConstraintError as error:
            cause = "could not be compiled within its limits" if isinstance(error, Overdue) else "cannot be enforced"
            raise Refusal(contract.param, f"{cause}: {error}") from None
        contract = replace(contract, layout=replace(contract.layout, value_types=compiled.translation.value_types))
        try:
            return replace(contract, compiled=await self._continued(compiled, contract))
        except ConstraintError as error:
            raise Refusal(PREFILL, f"cannot continue the final message under {contract.param}: {error}") from None

    async def _continued(self, compiled: Compiled, contract: Contract) -> Compiled:
        if not (contract.prefill and contract.content):
            return compiled
        if contract.content.kind == "json" and compiled.spec.whitespace is None:
            with suppress(ConstraintError):
                return await asyncio.to_thread(after_prefill, compiled, contract.prefill, self._vocabulary)
            # The caller may space JSON in another way than we do.
            compiled = await self.compiler.compile(replace(compiled.spec, whitespace=FLEXIBLE_WHITESPACE))
        return await asyncio.to_thread(after_prefill, compiled, contract.prefill, self._vocabulary)

    def constrain(self, request: Request, contract: Contract, request_input: RequestInput) -> Request:
        params, options = request_input.params, request_input.options
        vocabulary, layout, budget = self._vocabulary, contract.layout, params.thinking_token_budget
        may_close = (params.on_length or self._settings.on_length) == "close"
        advice = room_advice(request.sampling.max_tokens, self._context - len(request.prompt))
        marks = vocabulary.spell_with_specials(layout.thought.start + layout.thought.end) if layout.thought else ()
        steering = None
        if contract.compiled:
            steering = Steering(contract.compiled, vocabulary, str(contract.param), may_close, advice)
        constraint: Steering | Thought | OptionalThought | Transcript | None = steering
        if layout.thought and options.wants_thought(layout.thought.switch) is False:
            budget = 0  # for a template that has no such switch
        if layout.thought and (steering or budget is not None):
            thought = Thought(layout.thought, layout.starts_in_thought, budget, steering, vocabulary)
            constraint = thought if layout.expects_thought else optional_thought(thought)
        shown = vocabulary.special_ids if steering else frozenset(marks)
        if speech := self._abilities.speech:
            assert self._abilities.encoder
            names_language = request.prompt[-1] == self._abilities.encoder.decoder_start and bool(speech.languages)
            constraint, shown = Transcript(speech, names_language, steering, vocabulary), frozenset()
        if constraint and constraint.least_tokens > request.sampling.max_tokens:
            raise Refusal(
                "max_tokens",
                f"leaves room for {request.sampling.max_tokens} tokens, "
                f"but the shortest answer that satisfies the constraint needs {constraint.least_tokens}; {advice}",
            )
        spaced = self._spaces_answer(options, steering is not None)
        sampling = replace(request.sampling, shown_special_ids=shown, drops_first_space=spaced)
        if not sampling.temperature:  # a bias would make a sampled answer miss calls of which the model is sure
            sampling = replace(sampling, first_call_bias=self._first_call_bias(contract, request_input))
        return replace(request, sampling=sampling, constraint=constraint)

    def _first_call_bias(self, contract: Contract, request_input: RequestInput) -> Bias | None:
        """Whether any tool fits is a yes or no, on which a model that is shown tools leans to yes."""
        form, messages = contract.layout.tools, request_input.messages
        if not (form and messages) or contract.call_required or contract.content or messages[-1]["role"] != "user":
            return None
        spellings = map(self._vocabulary.spell_with_specials, form.triggers)
        tokens = np.array([spelling[0] for spelling in spellings if len(spelling) == 1], np.intp)
        biases = np.full(len(tokens), -self._settings.tool_call_margin, np.float32)
        return Bias(tokens, biases) if biases.any() else None
