"""The wrong records of an evaluation, each beside its label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic import JsonValue

from ferrule.batch.report.cards import Card, CardField, Deck, Passage, highlighted, marked_pages, shown
from ferrule.extraction.evaluation.scores import WHOLE_RECORD, fields_of
from ferrule.extraction.evaluation.tables import SETUP_NAMES
from ferrule.extraction.evaluation.trial import Trial
from ferrule.extraction.locating import locate
from ferrule.extraction.record import Span
from ferrule.extraction.schema import Schema
from ferrule.values.errors import Unparsed


def mistakes_of(trials: Sequence[Trial]) -> Deck:
    deck = Deck()
    for row in range(len(trials[0].marks)):
        wrong = [(name, each) for name, each in zip(SETUP_NAMES, trials, strict=False) if not each.marks[row].is_right]
        for name, trial in wrong:
            tags = [f"setup {name}", *[f"{name} alone is wrong"] * (len(wrong) == 1)] if len(trials) > 1 else []
            deck.add(_card(trial, row, tags), trial.examples[row].file)
    return deck


def _card(trial: Trial, row: int, tags: list[str]) -> Card:
    example, record, mark = trial.examples[row], trial.records[row], trial.marks[row]
    wanted, given = fields_of(example.data), {} if mark.has_failed else fields_of(record.data)
    evidence, fields = record.evidence.fields if record.evidence else {}, []
    for name in wanted | given:
        confidence = evidence[name].confidence if name in evidence else None
        field = CardField(name=name, value=shown(given.get(name)), confidence=confidence)
        if name in mark.wrong_fields:
            field["wanted"] = shown(wanted.get(name))
        fields.append(field)

    label = _passage("Label", example.text, _spans(trial.schema, example.text, wanted))
    known = {name: field.spans for name, field in evidence.items()}
    answer = _passage("Answer", example.text, known or _spans(trial.schema, example.text, given))
    return Card(
        title=example.place[:1].upper() + example.place[1:],
        note="",
        confidence=trial.confidences[row],
        tags=tags + (["failed"] if mark.has_failed else [f"wrong {name}" for name in sorted(mark.wrong_fields)]),
        error=record.error,
        passages=[Passage(caption="", parts=label["parts"])] if answer["parts"] == label["parts"] else [answer, label],
        pages=marked_pages(record.evidence.as_json()["fields"] if record.evidence else {}),
        fields=fields,
    )


def _passage(caption: str, text: str, spans: Mapping[str, Sequence[Span]]) -> Passage:
    return Passage(caption=caption, parts=highlighted(text, spans))


def _spans(schema: Schema, text: str, values: Mapping[str, JsonValue]) -> dict[str, tuple[Span, ...]]:
    spans = {}
    for name, value in values.items():
        with suppress(Unparsed):  # a date or an amount that is not in the text
            written = schema.parsing.quoted(value if name == WHOLE_RECORD else {name: value}, text)
            spans[name] = tuple(span for own in locate(text, schema.quotes(written)).values() for span in own)
    return spans
