"""Keeps labelled rows aside for a check, and checks an extractor on them."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import StartupError, brief
from ferrule.core.settings import USUAL_CONCURRENCY
from ferrule.extraction.evaluation.precision.check import Check, CheckedRow, confidence_of
from ferrule.extraction.evaluation.precision.thresholds import least_accepted, with_pilot
from ferrule.extraction.evaluation.scores import mark
from ferrule.extraction.examples import Example, Examples
from ferrule.extraction.on_pages import Extract, placed
from ferrule.extraction.outcome import Outcome

_MOST_CHECKED = 20  # times the least; more would hardly narrow the bound


@dataclass(frozen=True)
class Split:
    taught: list[Example]
    checked: list[Example]
    precision: float | None

    async def check(self, extract: Extract) -> Check | None:
        """`extract` gives details."""
        if self.precision is None:
            return None
        return check_of(self.checked, await outcomes_of(self.checked, extract), self.precision, len(self.taught))


def split(sources: Sequence[Examples], precision: float | None) -> Split:
    """Half are checked, chosen by a hash of the text; or none, if that would be too few. People's labels come first."""
    examples = [example for source in sources for example in source.labelled]
    if precision is None:
        return Split(examples, [], None)
    # A label that no answer can match cannot be taught, but its row does count against the precision.
    given = examples + [example for source in sources for example in source.unanswerable]
    trusted = distinct([each for each in given if not each.labelled_by] or given)
    least = with_pilot(least_accepted(precision))
    count = min(len(trusted) // 2, _MOST_CHECKED * least)
    checked = sorted(trusted, key=_hash)[:count] if count >= least else []
    texts = {each.words for each in checked}
    return Split([each for each in examples if each.words not in texts], checked, precision)


def distinct(examples: Sequence[Example], seen: Sequence[Example] = ()) -> list[Example]:
    """A repeat is no new evidence, and neither is a text that has been `seen`."""
    if unknown := sorted(name for example in examples for name in example.unknown):
        raise StartupError(f"The labels mention no {brief(unknown[0])}, so no record can be shown to be wholly right.")
    known = {each.words for each in seen}
    return [each for words, each in {each.words: each for each in examples}.items() if words not in known]


async def outcomes_of(examples: Sequence[Example], extract: Extract) -> list[Outcome]:
    async def outcome(example: Example) -> Outcome:
        found = await extract(example.text)
        return placed(found, example.content) if example.content else found

    return await map_in_order(examples, outcome, USUAL_CONCURRENCY)


def check_of(
    examples: Sequence[Example],
    outcomes: Sequence[Outcome],
    precision: float,
    taught: int | None = None,
    unanswered: Collection[int] = (),
) -> Check:
    """`unanswered` has the indexes of the examples for which a teacher gave no label."""
    if any(each.error is None and each.evidence is None for each in outcomes):
        raise StartupError("The server gives no token_probs, which a precision needs; give it as --teacher instead.")
    rows = [
        CheckedRow(confidence_of(outcome), "right" if mark(example, outcome).is_right else "wrong", len(example.text))
        for example, outcome in zip(examples, outcomes, strict=True)
    ]
    for index in unanswered:
        rows[index] = rows[index]._replace(verdict="unanswered")
    models = sorted({example.labelled_by for example in examples if example.labelled_by})
    return Check.of(rows, precision, taught, ", ".join(models) or None)


def _hash(example: Example) -> bytes:
    return hashlib.sha256(example.words.encode(errors="surrogatepass")).digest()
