"""The wrong records of an evaluation, each beside its label."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import JsonValue

from ferrule.batch.report.cards import Card, CardField, Deck, Passage, highlighted, shown
from ferrule.tasks.evaluation.tables import SETUP_NAMES
from ferrule.tasks.evaluation.trial import Trial
from ferrule.tasks.evidence import SpanFinder
from ferrule.tasks.scores import WHOLE_RECORD, fields_of


def mistakes_of(trials: Sequence[Trial]) -> Deck:
    deck = Deck()
    for row in range(len(trials[0].marks)):
        wrong = [(name, each) for name, each in zip(SETUP_NAMES, trials, strict=False) if not each.marks[row].is_right]
        for name, trial in wrong:
            tags = [f"setup {name}", *[f"{name} alone is wrong"] * (len(wrong) == 1)] if len(trials) > 1 else []
            deck.add(_card(trial, row, tags))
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

    def passage(caption: str, values: dict[str, JsonValue]) -> Passage:
        finder = SpanFinder(example.text)
        spans = {
            name: finder.spans(trial.schema.quotes(value, None if name == WHOLE_RECORD else name))
            for name, value in values.items()
        }
        return Passage(caption=caption, parts=highlighted(example.text, spans))

    answer, label = passage("Answer", given), passage("Label", wanted)
    return Card(
        title=example.place[:1].upper() + example.place[1:],
        note="",
        confidence=trial.confidences[row],
        tags=tags + (["failed"] if mark.has_failed else [f"wrong {name}" for name in sorted(mark.wrong_fields)]),
        error=record.error,
        passages=[Passage(caption="", parts=label["parts"])] if answer["parts"] == label["parts"] else [answer, label],
        fields=fields,
    )
