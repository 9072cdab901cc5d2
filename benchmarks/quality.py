"""How right `extract` and `classify` are on generated tickets, some of which lack a field."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from itertools import product
from random import Random
from statistics import mean

from ferrule import LLM
from ferrule.bench.workloads import BOOKING, GIVEN_NAMES, SURNAMES, TOWNS, booking, closed_object
from ferrule.core.settings import DEFAULT_MODEL, SCHEMA_VIEWS
from ferrule.core.types import Json

PRODUCTS = ["kettle", "desk lamp", "bicycle", "printer", "toaster", "radio"]
PROBLEMS = {
    "billing": [
        "I was charged twice for my {}.",
        "The invoice for my {} has the wrong amount.",
        "Refund my {}, please.",
    ],
    "delivery": ["My {} has still not arrived.", "The courier left my {} at the wrong house.", "When will my {} ship?"],
    "repair": ["My {} stopped working after a week.", "A part of my {} has snapped off.", "My {} makes a loud noise."],
}
PHRASES = {
    "customer_name": ["My name is {}.", "This is {}.", "Regards, {}."],
    "order_number": ["The order number is {}.", "It was order {}.", "Reference: {}."],
    "email": ["Write to {} please.", "You can reach me at {} any time."],
    "city": ["I live in {}.", "I am writing from {}."],
}
FIELDS: dict[str, Json] = {
    "customer_name": {"description": "The writer's full name", "maxLength": 40},
    "order_number": {"description": "The order number", "pattern": r"^ORD-\d{5}$"},
    "email": {"description": "The writer's email address", "pattern": r"^[a-z.]{1,30}@[a-z]{1,15}\.org$"},
    "city": {"description": "The city where the writer lives", "maxLength": 30},
}
TRIP = closed_object(
    person={"type": "string", "maxLength": 20, "description": "Who will be on the flight"},
    city={"type": "string", "maxLength": 20, "description": "The destination of the flight"},
)
LACKING = 1 / 3


def ticket(rng: Random) -> tuple[str, Json, str]:
    given, surname, team = rng.choice(GIVEN_NAMES), rng.choice(SURNAMES), rng.choice(list(PROBLEMS))
    address = f"{rng.choice(['help', 'post', given.lower()])}@example.org"
    values = [f"{given} {surname}", f"ORD-{rng.randrange(10_000, 100_000)}", address, rng.choice(TOWNS)]
    truth = {name: None if rng.random() < LACKING else value for name, value in zip(FIELDS, values, strict=True)}
    sentences = [rng.choice(PHRASES[name]).format(value) for name, value in truth.items() if value]
    sentences.append(rng.choice(PROBLEMS[team]).format(rng.choice(PRODUCTS)))
    rng.shuffle(sentences)
    return " ".join(sentences), truth, team


def trip(rng: Random) -> tuple[str, Json]:
    """Only the descriptions tell which person and which city are wanted."""
    (booker, traveller), (start, end) = rng.sample(GIVEN_NAMES, 2), rng.sample(TOWNS, 2)
    wordings = [f"{booker} booked a flight from {start} to {end} for {traveller}."]
    wordings += [f"{traveller} will fly to {end} from {start}; {booker} made the booking."]
    return rng.choice(wordings), {"person": traveller, "city": end}


def share_right(llm: LLM, cases: Sequence[tuple[str, Json]], schema: Json, view: str) -> float:
    records = llm.extract([text for text, _ in cases], schema, show_schema=view, use_tqdm=False)
    pairs = zip(records, (truth for _, truth in cases), strict=True)
    return mean(bool(record) and record[name] == truth[name] for record, truth in pairs for name in truth)


def ticket_shares(llm: LLM, cases: Sequence[tuple[str, Json, str]], view: str, quotes: bool) -> list[float]:
    extra = {"type": ["string", "null"]} | ({"x-quote": True} if quotes else {})
    schema = closed_object(**{name: field | extra for name, field in FIELDS.items()})
    records = llm.extract([text for text, *_ in cases], schema, show_schema=view, use_tqdm=False)
    pairs = zip(records, cases, strict=True)
    cells = [(record[name], truth[name], text) for record, (text, truth, _) in pairs for name in FIELDS]
    return [
        mean(value == true for value, true, _ in cells),
        mean(value is not None and value not in text for value, _, text in cells),
        mean(value is not None for value, true, _ in cells if true is None),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--only", default="quotes,views,labels")
    options = parser.parse_args()
    tickets, bookings, trips = ([draw(Random(n)) for n in range(options.count)] for draw in (ticket, booking, trip))
    with LLM(options.model) as llm:
        for view, quotes in product(SCHEMA_VIEWS, (False, True)) if "quotes" in options.only else ():
            right, invented, filled = ticket_shares(llm, tickets, view, quotes)
            print(
                f"{view}, {quotes=}: {right:.0%} right, {invented:.0%} invented, {filled:.0%} of those lacking filled"
            )
        for view in SCHEMA_VIEWS if "views" in options.only else ():
            booked, flown = share_right(llm, bookings, BOOKING, view), share_right(llm, trips, TRIP, view)
            print(f"{view}: bookings {booked:.0%} right, trips {flown:.0%}")
        for show_labels, calibrate in product((True, False), (False, True)) if "labels" in options.only else ():
            texts, question = [text for text, *_ in tickets], "Which team should handle this ticket?"
            results = llm.classify(
                texts, list(PROBLEMS), instructions=question, show_labels=show_labels, calibrate=calibrate
            )
            right = mean(result.label == team for result, (*_, team) in zip(results, tickets, strict=True))
            print(f"labels, {show_labels=}, {calibrate=}: {right:.0%} right")


if __name__ == "__main__":
    main()
