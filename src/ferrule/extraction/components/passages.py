"""Takes one quote of a long text from the passages that bear on its field."""

from __future__ import annotations

import asyncio
import json
from typing import Literal

import numpy as np

from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal
from ferrule.extraction.components.component import NOTHING, Component, Context
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.components.guesses import LIKELY
from ferrule.extraction.components.in_parts import PARTS_AT_ONCE
from ferrule.extraction.components.merging import elected, located
from ferrule.extraction.document import Document
from ferrule.extraction.record import Record

_NEAREST = 3


class Passages(Component):
    """It never calls a field empty: where no passage gives a likely value, the whole text has yet to be read."""

    kind: Literal["passages"] = "passages"
    system: str

    async def predict(self, document: Document, context: Context) -> Record:
        if not document.is_long:
            return NOTHING
        (name,), schema = self.fields, context.schema
        generator = Generator(fields=self.fields, system=self.system, wants_probs=True)

        async def offer(passage: Document) -> Record:
            try:
                return located(await generator.predict(passage, context), passage).members[name]
            except Refusal:  # nothing in it fits the field
                return NOTHING

        def value_of(quote: Record) -> object:
            return schema.parsed_fields({name: quote.data}, document.text).get(name)

        passages = await _bearing_on(schema.fields[name].topic, document, context)
        offers = await map_in_order(passages, offer, PARTS_AT_ONCE)
        likely = [each for each in offers if each.score >= LIKELY and not each.is_empty and value_of(each) is not None]
        if not likely:
            return NOTHING
        return Record.of_fields({name: elected(likely, lambda each: json.dumps(value_of(each), ensure_ascii=False))})


async def _bearing_on(topic: str, document: Document, context: Context) -> list[Document]:
    """The nearest by meaning and by spelling, and the first, where a document says what it is."""
    encoder = await context.encoders.reader_of(document.passages[len(document.passages) // 2].text)
    meanings = await encoder.embed(document.passages) @ (await encoder.embed_names((topic,)))[0]
    spellings = await asyncio.to_thread(lambda: document.passage_index.cosines(topic))
    return [document.passages[index] for index in sorted({0, *np.argsort(-meanings - spellings)[:_NEAREST]})]
