"""How right `extract` and `classify` are on generated tickets, some of which lack a field."""

from __future__ import annotations

import argparse
from random import Random
from statistics import mean

from ferrule import LLM
from ferrule.bench.workloads import BOOKING, GIVEN_NAMES, SURNAMES, TOWNS, booking, closed_object
from ferrule.config import DEFAULT_MODEL, SCHEMA_VIEWS
from ferrule.request import Json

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--count", type=int, default=60)
    options = parser.parse_args()
    texts, truths, teams = zip(*(ticket(Random(number)) for number in range(options.count)), strict=True)
    requests, bookings = zip(*(booking(Random(number)) for number in range(options.count)), strict=True)
    print(
        f"{sum(value is None for truth in truths for value in truth.values())} of {len(FIELDS) * len(texts)} fields lack"
    )
    print(
        "| `show_schema` | `x-quote` | Right | Invented | Lacking, but filled | Bookings right |\n|---|---|---|---|---|---|"
    )
    with LLM(options.model) as llm:
        for view in SCHEMA_VIEWS:
            found = llm.extract(requests, BOOKING, show_schema=view, use_tqdm=False)
            booked = mean(
                bool(each) and each[name] == truth[name]
                for each, truth in zip(found, bookings, strict=True)
                for name in truth
            )
            for quotes in (False, True):
                extra = {"type": ["string", "null"]} | ({"x-quote": True} if quotes else {})
                schema = closed_object(**{name: field | extra for name, field in FIELDS.items()})
                records = llm.extract(texts, schema, show_schema=view, use_tqdm=False)
                assert all(records), records
                cells = [
                    (record[name], truth[name], text)
                    for record, truth, text in zip(records, truths, texts, strict=True)
                    for name in FIELDS
                ]
                right = mean(value == true for value, true, _ in cells)
                invented = mean(value is not None and value not in text for value, _, text in cells)
                filled = mean(value is not None for value, true, _ in cells if true is None)
                shares = f"{right:.0%} | {invented:.0%} | {filled:.0%} | {'' if quotes else f'{booked:.0%}'}"
                print(f"| `{view}` | {'yes' if quotes else 'no'} | {shares} |", flush=True)
        for calibrate in (False, True):
            results = llm.classify(
                texts, list(PROBLEMS), instructions="Which team should handle this ticket?", calibrate=calibrate
            )
            print(
                f"classify, calibrate={calibrate}: {mean(each.label == team for each, team in zip(results, teams, strict=True)):.0%} right"
            )


if __name__ == "__main__":
    main()
