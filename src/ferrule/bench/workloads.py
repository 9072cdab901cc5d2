"""What the servers are asked to do. Every round draws new prompts, so only an instruction can be cached."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import mean, median

import jsonschema

from ferrule.bench.client import Client, timed
from ferrule.client.remote import response_format
from ferrule.core.types import Json

GIVEN_NAMES = ["Amira", "Boris", "Carmen", "Declan", "Esther", "Felix", "Gita", "Henrik", "Ivy", "Jamal", "Lena"]
SURNAMES = ["Archer", "Bianchi", "Cho", "Duarte", "Ellis", "Fischer", "Grant", "Haddad", "Novak", "Okafor", "Reyes"]
TOWNS = ["Bergen", "Cork", "Dallas", "Geneva", "Kyoto", "Lima", "Madrid", "Naples", "Prague", "Seattle"]
HOTELS = ["Blue Heron", "Old Mill", "Grand Plaza", "Harbour View", "White Swan", "Royal Oak"]
ROOMS = ["single room", "double room", "family suite", "studio"]
MEALS = ["breakfast", "half board", "full board"]
NOUNS = ["apple", "basket", "castle", "door", "field", "glass", "horse", "jacket", "kitchen", "ladder", "mountain"]
NOUNS += ["needle", "ocean", "pencil", "rabbit", "school", "train", "valley", "wheel", "candle", "mirror", "storm"]
REQUESTS = [
    "{guest_name} has booked a {room_type} at the {hotel} in {city} for {nights} nights, with {meal_plan}.",
    "Reservation for {guest_name}: {hotel}, {city}. {nights} nights in a {room_type}. Meals: {meal_plan}.",
    "Good morning, my name is {guest_name}. I need a {room_type} with {meal_plan} for {nights} nights "
    "at the {hotel} in {city}, please.",
]
COMPLAINTS = [
    "Last time the heating in our room made a knocking noise all night.",
    "We will arrive after midnight, because our flight has been moved.",
    "My mother cannot climb stairs, so we need to be near the lift.",
    "I was charged twice for parking on my previous visit.",
    "One of us is allergic to nuts, and the kitchen should know.",
    "We would like to leave our bags with you after checking out.",
]


def closed_object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


BOOKING = closed_object(
    guest_name={"type": "string", "maxLength": 40},
    hotel={"type": "string", "maxLength": 30},
    city={"type": "string", "maxLength": 30},
    nights={"type": "integer", "minimum": 1, "maximum": 60},
    room_type={"type": "string", "enum": ROOMS},
    meal_plan={"type": "string", "enum": MEALS},
)
LETTER = closed_object(summary={"type": "string", "maxLength": 300}, reply={"type": "string", "maxLength": 400})


@dataclass(frozen=True)
class Round:
    rate: float
    fields_right: float | None = None


def summary(rounds: list[Round]) -> Json:
    right = [each.fields_right for each in rounds if each.fields_right is not None]
    return {"rate": median(each.rate for each in rounds), "fields_right": mean(right) if right else None}


def booking(rng: Random) -> tuple[str, Json]:
    name = f"{rng.choice(GIVEN_NAMES)} {rng.choice(SURNAMES)}"
    values = [name, rng.choice(HOTELS), rng.choice(TOWNS), rng.randint(2, 30), rng.choice(ROOMS), rng.choice(MEALS)]
    truth = dict(zip(BOOKING["properties"], values, strict=True))
    return rng.choice(REQUESTS).format(**truth), truth


def structured(task: str, text: str, schema: Json) -> Json:
    instruction = f"{task} Reply in JSON that follows this schema:\n{json.dumps(schema)}"
    return {
        "messages": [{"role": "system", "content": instruction}, {"role": "user", "content": text}],
        "response_format": response_format(schema),
        "max_tokens": 256,
        "temperature": 0,
    }


def valid_document(reply: str, schema: Json) -> Json | None:
    try:
        document: Json = json.loads(reply)
    except ValueError:
        return None
    return document if jsonschema.Draft202012Validator(schema).is_valid(document) else None


def extract(client: Client, rng: Random, clients: int, documents: int) -> Round:
    texts, truths = zip(*(booking(rng) for _ in range(documents)), strict=True)
    bodies = [structured("Extract the booking.", text, BOOKING) for text in texts]
    replies, seconds = timed(client.document, bodies, clients)
    found = [valid_document(reply, BOOKING) for reply in replies]
    right = [
        document is not None and str(document[name]).casefold() == str(value).casefold()
        for document, truth in zip(found, truths, strict=True)
        for name, value in truth.items()
    ]
    return Round((documents - found.count(None)) / seconds, sum(right) / len(right))


def letters(client: Client, rng: Random, documents: int) -> Round:
    """Structured, but nearly all free text: the model writes a summary and a reply of its own."""
    texts = [f"{booking(rng)[0]} {' '.join(rng.sample(COMPLAINTS, 3))}" for _ in range(documents)]
    task = "Summarise the guest's message, and write the hotel's reply."
    replies, seconds = timed(client.document, [structured(task, text, LETTER) for text in texts], 1)
    valid = [reply for reply in replies if valid_document(reply, LETTER)]
    return Round(sum(map(len, valid)) / seconds)


def story(rng: Random, tokens: int) -> Json:
    """Sampled, because greedy text from a small model loops."""
    prompt = "A tale of the {}, the {} and the {}:".format(*rng.sample(NOUNS, 3))
    sampling = {"temperature": 1.0, "top_k": 40, "seed": rng.getrandbits(30), "ignore_eos": True}
    return {"prompt": prompt, "max_tokens": tokens, **sampling}


def decode(client: Client, rng: Random, clients: int, tokens: int, **sampling: float) -> Round:
    replies, seconds = timed(client.ask, [story(rng, tokens) | sampling for _ in range(clients)], clients)
    return Round(sum(reply["usage"]["completion_tokens"] for reply in replies) / seconds)


def prefill(client: Client, rng: Random, tokens: int) -> Round:
    (reply,), seconds = timed(client.ask, [{"prompt": " ".join(rng.choices(NOUNS, k=tokens)), "max_tokens": 1}], 1)
    return Round(reply["usage"]["prompt_tokens"] / seconds)


Workload = Callable[[Client, Random], Round]
WORKLOADS: dict[str, tuple[str, Workload]] = {
    "extract1": ("docs/s", partial(extract, clients=1, documents=4)),
    "extract16": ("docs/s", partial(extract, clients=16, documents=16)),
    "letters1": ("characters/s", partial(letters, documents=1)),
    "decode1": ("tok/s", partial(decode, clients=1, tokens=96)),
    "decode16": ("tok/s", partial(decode, clients=16, tokens=48)),
    "prefill": ("tok/s", partial(prefill, tokens=1024)),
}
