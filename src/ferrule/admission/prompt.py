"""From an input's text, messages, vectors and media to what the model reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from ferrule.admission.chat import Message, read_messages, with_verbosity, without_header_lines
from ferrule.admission.constraint_fields import holds_constraint
from ferrule.admission.control_tokens import controls_in, marked, replace_unmarked, tokenize_marked
from ferrule.admission.embeddings import read_embeddings
from ferrule.admission.encoder import EncoderRules
from ferrule.admission.media.image_cache import EncodedImage, ImageCache
from ferrule.admission.media.items import Item, read_items
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.tokens import tokenize, truncated
from ferrule.admission.tools import Toolbox
from ferrule.core.errors import Refusal, in_callers_words
from ferrule.core.params import with_fields
from ferrule.core.request import Embeddings, EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Json
from ferrule.model.abilities import Abilities
from ferrule.model.language import Language
from ferrule.model.template import FIXED_DATE, TODAY, ChatTemplate

# The other roles are the program's own, and may hold the marks of a thought or a call.
_UNTRUSTED_ROLES = ("user", "tool")


@dataclass(frozen=True)
class Prompt:
    """Before it is fitted to the context. An image is still one placeholder."""

    tokens: list[int]
    chat: str | None = None  # as the template wrote it
    images: list[Item] = field(default_factory=list)
    vectors: Floats | None = None
    today: str | None = None  # if the template prints a date


class PromptRules:
    def __init__(self, language: Language, context: int, settings: Settings, abilities: Abilities) -> None:
        self._vocabulary, self._context, self._settings, self._abilities = (
            language.vocabulary,
            context,
            settings,
            abilities,
        )
        self.image_cache = ImageCache(abilities.vision, context, settings) if abilities.vision else None
        self.encoder = EncoderRules(abilities.encoder, language.vocabulary, context) if abilities.encoder else None
        self.template = ChatTemplate(
            language.chat_template,
            language.named_tokens,
            settings.tool_call_parser,
            settings.reasoning_parser,
        )

    def images(self, request_input: RequestInput) -> list[Item]:
        ids = None if self.image_cache and self.image_cache.is_anonymous else request_input.media_ids
        return read_items(request_input.media, ids, "image" if self.image_cache else None)

    def render(self, messages: Sequence[Message], options: Options) -> str:
        return self.template.render(_chat(messages, options, None), options)

    def read(self, request_input: RequestInput, toolbox: Toolbox | None) -> Prompt:
        options = request_input.options
        images = self.images(request_input)
        if options.decoder_prompt is not None and not self.encoder:
            raise Refusal("decoder_prompt", "needs a model with an encoder")
        if toolbox and (request_input.messages is None or self.encoder):
            raise Refusal("tools", "needs messages and a decoder that reads them, not a plain prompt")
        if options.verbosity != "medium" and request_input.messages is None:
            raise Refusal("verbosity", "needs messages, not a plain prompt")
        if request_input.embeddings is not None:
            if images:
                raise Refusal("prompt", "cannot be combined with images")
            width, may_unpack = self._abilities.embedding_width, self._settings.enable_prompt_embeds
            vectors = read_embeddings(request_input.embeddings, width, self._context, may_unpack)
            return Prompt([0] * len(vectors), vectors=vectors)
        if request_input.window:
            return Prompt([])
        if request_input.messages is None:
            chat, today, tokens = None, None, self._plain_tokens(request_input)
        else:
            messages = _chat(request_input.messages, options, images if self.image_cache else None)
            if today := self._today(request_input):
                dated = with_fields(options, chat_template_kwargs=options.chat_template_kwargs | {TODAY: today})
                request_input = replace(request_input, options=dated)
            chat, tokens = self._chat_tokens(messages, request_input, toolbox.tools if toolbox else [])
        with in_callers_words({"prompt": "earlier_tokens"}):
            earlier = tokenize(request_input.earlier_tokens, False, self._vocabulary, self._context)
        return Prompt(earlier + tokens, chat, images, today=today)

    def _today(self, request_input: RequestInput) -> str | None:
        """A seed asks for the same answer on any day."""
        if not self.template.shows_date:
            return None
        is_seeded = request_input.params.seed not in (None, -1)
        given = request_input.options.chat_template_kwargs.get(TODAY)
        return str(given or (FIXED_DATE if is_seeded else date.today()))

    def _plain_tokens(self, request_input: RequestInput) -> list[int]:
        prompt, text = request_input.prompt, request_input.quotable
        adds_special = request_input.options.add_special_tokens is not False
        if isinstance(prompt, str) and request_input.media:
            prompt = self._with_margins(prompt)
        tokens = tokenize(prompt, adds_special, self._vocabulary, self._context)
        if not (text and isinstance(prompt, str) and (controls := controls_in([text], tokens, self._vocabulary))):
            return tokens
        return tokenize_marked(prompt.replace(text, marked(text, controls)), adds_special, self._vocabulary)

    def _chat_tokens(
        self, messages: list[Json], request_input: RequestInput, tools: list[Json]
    ) -> tuple[str, list[int]]:
        """The chat as the template writes it, and its tokens."""
        options = request_input.options
        # A constraint goes on from all of a continued message, so the model must see all of it too.
        keeps_last_space = holds_constraint(request_input.constraints)

        def render(shown: list[Json]) -> str:
            return self._with_margins(self.template.render(shown, options, tools, keeps_last_space))

        chat, adds_special = render(messages), bool(options.add_special_tokens)
        tokens = tokenize(chat, adds_special, self._vocabulary, self._context)
        texts = [message["content"] for message in messages if message["role"] in _UNTRUSTED_ROLES]
        if not (controls := controls_in(texts, tokens, self._vocabulary)):
            return chat, tokens
        escaped = [
            message | {"content": marked(message["content"], controls)}
            if message["role"] in _UNTRUSTED_ROLES
            else message
            for message in messages
        ]
        return chat, tokenize_marked(render(escaped), adds_special, self._vocabulary)

    def _with_margins(self, text: str) -> str:
        vision = self._abilities.vision
        if not (vision and vision.margin):
            return text
        placeholder = self._vocabulary.token_text(vision.placeholder)
        return replace_unmarked(text, placeholder, vision.margin + placeholder + vision.margin)

    def fit(
        self, prompt: Prompt, encoded_images: list[EncodedImage], request_input: RequestInput
    ) -> tuple[list[int], Embeddings | None, EncoderInput | None]:
        """The decoder's tokens, truncated if the caller asked for that, and what goes with them."""
        params, options = request_input.params, request_input.options
        if self.encoder:
            source = (
                request_input.window.source
                if request_input.window
                else self.encoder.text_source(prompt.tokens, options)
            )
            return self.encoder.decoder_prompt(request_input), None, source
        whole = (
            self.image_cache.expand(prompt.tokens, encoded_images)
            if self.image_cache and encoded_images
            else prompt.tokens
        )
        tokens = truncated(whole, options, self._context, self._context - (params.max_tokens or 1))
        if encoded_images and len(tokens) < len(whole):
            raise Refusal("truncate_prompt_tokens", f"cannot cut a prompt with images, which has {len(whole)} tokens")
        if prompt.vectors is None:
            return tokens, None, None
        if options.echo or params.prompt_logprobs is not None:
            raise Refusal("echo" if options.echo else "prompt_logprobs", "needs a prompt of tokens, not of embeddings")
        first = len(whole) - len(tokens) if options.truncation_side == "left" else 0
        return tokens, Embeddings(np.arange(len(tokens)), prompt.vectors[first : first + len(tokens)]), None


def _chat(messages: Sequence[Message], options: Options, images: list[Item] | None) -> list[Json]:
    return with_verbosity(without_header_lines(read_messages(messages, images)), options.verbosity)
