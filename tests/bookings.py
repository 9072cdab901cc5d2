"""Made-up bookings, most of which an encoder can learn, and a teacher that knows them all."""

import json
import random

from tests.echo_server import EchoServer, completion
from tests.support import record

SCHEMA = record(
    city={"type": ["string", "null"], "x-quote": True},
    wish={"enum": ["book", "cancel"]},
)
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Turin", "Leeds", "Kyoto", "Dakar", "Porto", "Miami", "Delhi"]
WISHES = {"book": ["Please book", "I want to reserve", "Get me"], "cancel": ["Please cancel", "Call off", "Drop"]}


def bookings(count, seed=0):
    """One in twelve does not say what it wants."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        city, wish = rng.choice([*CITIES, None]), rng.choice([*WISHES])
        start = "About" if number % 12 == 5 else rng.choice(WISHES[wish])
        text = f"{start} room {seed}{number:04}" + (f" in {city}." if city else ".")
        rows.append({"text": text, "data": {"city": city, "wish": wish}})
    return rows


def teacher_of(rows):
    teacher, labels = EchoServer(), {row["text"]: row["data"] for row in rows}
    teacher.knows = teacher.script = lambda text: (200, completion(json.dumps(labels[text])))
    return teacher


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
