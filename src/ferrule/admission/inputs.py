"""From a draft's text, messages, vectors and media to what the model reads."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ferrule.admission.chat import read_messages
from ferrule.admission.draft import Draft, Options
from ferrule.admission.embeddings import read_embeddings
from ferrule.admission.encoder import EncoderRules
from ferrule.admission.media.gallery import Gallery, Picture
from ferrule.admission.media.items import Item, read_items
from ferrule.admission.prompt import tokenize, truncated
from ferrule.admission.tools import Toolbox
from ferrule.core.errors import Refusal
from ferrule.core.params import SamplingParams
from ferrule.core.request import Embeddings, Source
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.model.abilities import Abilities
from ferrule.model.language import Language
from ferrule.model.template import ChatTemplate


@dataclass(frozen=True)
class Prompt:
    """Before it is fitted to the context. An image is still one placeholder."""

    tokens: list[int]
    chat: str | None = None  # as the template wrote it
    images: list[Item] = field(default_factory=list)
    vectors: Floats | None = None


class Inputs:
    def __init__(self, language: Language, context: int, settings: Settings, abilities: Abilities) -> None:
        self._vocabulary, self._context, self._settings, self._abilities = (
            language.vocabulary,
            context,
            settings,
            abilities,
        )
        self.gallery = Gallery(abilities.vision, context, settings) if abilities.vision else None
        self.encoder = EncoderRules(abilities.encoder, language.vocabulary, context) if abilities.encoder else None
        self.template = ChatTemplate(
            language.chat_template, language.named_tokens, settings.tool_call_parser, sees=self.gallery is not None
        )

    def images(self, draft: Draft) -> list[Item]:
        ids = None if self.gallery and self.gallery.is_anonymous else draft.media_ids
        return read_items(draft.media, ids, "image" if self.gallery else None)

    def render(
        self, draft: Draft, options: Options, toolbox: Toolbox | None = None, images: list[Item] | None = None
    ) -> str:
        return self.template.render(read_messages(draft.messages, images), options, toolbox.tools if toolbox else [])

    def read(self, draft: Draft, options: Options, toolbox: Toolbox | None) -> Prompt:
        images = self.images(draft)
        if options.decoder_prompt is not None and not self.encoder:
            raise Refusal("decoder_prompt", "needs a model with an encoder")
        if toolbox and (draft.messages is None or self.encoder):
            raise Refusal("tools", "needs messages and a decoder that reads them, not a plain prompt")
        if draft.embeddings is not None:
            if images:
                raise Refusal("prompt", "cannot be combined with images")
            width, may_unpack = self._abilities.embedding_width, self._settings.enable_prompt_embeds
            vectors = read_embeddings(draft.embeddings, width, self._context, may_unpack)
            return Prompt([0] * len(vectors), vectors=vectors)
        if draft.window:
            return Prompt([])
        chat = (
            None if draft.messages is None else self.render(draft, options, toolbox, images if self.gallery else None)
        )
        special = chat is None if options.add_special_tokens is None else options.add_special_tokens
        return Prompt(
            tokenize(draft.prompt if chat is None else chat, special, self._vocabulary, self._context), chat, images
        )

    def fit(
        self, prompt: Prompt, pictures: list[Picture], draft: Draft, params: SamplingParams, options: Options
    ) -> tuple[list[int], Embeddings | None, Source | None]:
        """The decoder's tokens, truncated if the caller asked for that, and what goes with them."""
        if self.encoder:
            source = draft.window.source if draft.window else self.encoder.text_source(prompt.tokens, options)
            return self.encoder.decoder_prompt(draft, options), None, source
        whole = self.gallery.expand(prompt.tokens, pictures) if self.gallery and pictures else prompt.tokens
        tokens = truncated(whole, options, self._context, self._context - (params.max_tokens or 1))
        if pictures and len(tokens) < len(whole):
            raise Refusal("truncate_prompt_tokens", f"cannot cut a prompt with images, which has {len(whole)} tokens")
        if prompt.vectors is None:
            return tokens, None, None
        if options.echo or params.prompt_logprobs is not None:
            raise Refusal("echo" if options.echo else "prompt_logprobs", "needs a prompt of tokens, not of embeddings")
        first = len(whole) - len(tokens) if options.truncation_side == "left" else 0
        return tokens, Embeddings(np.arange(len(tokens)), prompt.vectors[first : first + len(tokens)]), None
