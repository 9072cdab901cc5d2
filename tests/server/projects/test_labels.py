"""Corrections, and what is learnt and measured from them."""

import io
import json
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Extractor
from ferrule.extraction.evaluation.precision.check import CheckedRow
from ferrule.server.projects import progress
from tests import bookings
from tests.server.projects.harness import QUOTE, Project, lines
from tests.support import record, refusal

ITEM = record(dish=QUOTE, price={"type": ["number", "null"], "x-parse": "amount"})
SCHEMA = record(
    zip={"type": "string"},
    count={"type": ["integer", "null"]},
    things={"type": "array", "items": QUOTE},
    day={"type": "string", "x-parse": "date"},
    lines={"type": "array", "items": ITEM},
)
TEXT = "😀 cats and a cat, 13 May 2024, soup $1,250.50"


def test_what_is_typed_is_read_by_its_fields_kind(served):
    project = Project(served, SCHEMA, [TEXT])
    items = [{"dish": "soup", "price": "$1,250.50"}, {"dish": "cat", "price": ""}]
    assert project.correct(1, zip="01234", things=["cat", "cats"], day="13 May 2024", lines=items).is_success
    (found,) = project.records()
    assert found["data"] == {"zip": "01234", "count": None, "things": ["cat", "cats"], "day": "2024-05-13"} | {
        "lines": [{"dish": "soup", "price": 1250.5}, {"dish": "cat", "price": None}]
    }
    assert [found["fields"][name]["spans"] for name in ("things", "day")] == [[[2, 6], [13, 16]], [[18, 29]]]
    for typed, cause in (
        ({"count": "many"}, "count should be a number"),
        ({"count": "1.5"}, "count does not fit"),
        ({"count": "NaN"}, "count should be a number"),
        ({"things": ["dog"]}, "things: the text does not have 'dog'"),
        ({"things": ['["red", "blue"']}, "things, item 1 looks like a whole list"),
        ({"things": "cat"}, "things has changed its kind"),
        ({"day": ""}, "day needs a value"),
        ({"day": "2024-05-14"}, "day: '2024-05-14' is no date that its text has"),
        ({"lines": [{"dish": "", "price": "1"}]}, "lines, item 1, dish needs a value"),
    ):
        assert cause in refusal(project.correct(1, **typed))["message"]
    assert project.records() == [found]


def test_a_label_outlives_any_change_of_its_field(served):
    first, second = record(kind={"enum": ["a", "b"]}), record(kind={"enum": ["c", "d"]})
    project = Project(served, first, ["One"])
    project.correct(1, kind='"b"')
    project.set_schema(second)
    assert not project.records()[0]["checked"] and project.correct(1, kind='"d"').is_success
    for schema, kind in ((first, "b"), (second, "d")):
        project.ask("PATCH", json={"question": {}})
        project.set_schema(schema)
        assert [(each["data"], each["checked"]) for each in project.records()] == [({"kind": kind}, True)]


def test_corrections_at_once_lose_nothing_and_a_clash_is_told(served):
    schema = record(a={"type": "integer"}, b={"type": "integer"})
    project = Project(served, schema, [f"Text {number}" for number in range(8)])
    project.ask("POST", "/run", json={})
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda n: project.correct(n, a=str(n), b="0").is_success, range(1, 9)))
    project.finished()
    shown = project.form(1)["typed"]
    assert project.correct(1, shown, a="10").is_success and project.correct(1, shown, b="20").is_success
    assert "a was set to '10' in another tab" in refusal(project.correct(1, shown, a="30"), 409)["message"]
    assert [each["data"] for each in project.records()] == [
        {"a": 10, "b": 20},
        *({"a": n, "b": 0} for n in range(2, 9)),
    ]
    stale = {"question": {"record_schema": "{}"}, "was": {"record_schema": ""}}
    assert "another tab" in refusal(project.send("PATCH", json=stale), 409)["message"]


def test_a_tick_confirms_only_what_was_shown(served):
    project = Project(served, record(name=QUOTE | {"type": ["string", "null"]}), ["Ada"])

    def tick(card):
        return project.send("PATCH", "/rows/1", json={"shown": {}, "typed": {}, "seen": card["digest"]})

    assert "has not been extracted" in refusal(tick(before := project.form(1)["card"]))["message"]
    project.run()
    assert "has just changed" in refusal(tick(before), 409)["message"] and tick(project.form(1)["card"]).is_success


def test_a_record_for_other_fields_is_not_called_ok(served):
    (project := Project(served, record(kind={"enum": ["a"]}), ["One"])).run()
    project.set_schema(record(kind={"enum": ["b"]}))
    assert "fields have changed" in project.records()[0]["status"] and project.state()["counts"]["waiting"] == 1


def test_the_bound_holds_for_a_person_who_stops_once_it_passes():
    """Confidence tells nothing here, and the precision is just missed, so any threshold is a false promise."""

    def passes(rng):
        rows = [CheckedRow(rng.random(), "right" if rng.random() < 0.899 else "wrong", 9) for _ in range(960)]
        return any(progress.tested(rows[:size], 0.9)[1].threshold is not None for size in progress.TESTED_SIZES)

    assert sum(passes(random.Random(seed)) for seed in range(200)) <= 10
    right = [CheckedRow(0.9, "right", 9)] * 60
    assert progress.tested([*right, *right[:59]], 0.9)[0] == progress.tested(right, 0.9)[0]
    assert progress.tested(right[:59], 0.9)[1].more_labels == 1 and progress.tested(right, 0.9)[1].accepted == 60


@pytest.mark.full
def test_it_learns_from_suggested_rows_and_is_measured_on_others(served, tmp_path):
    rows = [each for each in bookings.bookings(400) if not each["text"].startswith("About")]
    project = Project(served, bookings.SCHEMA)
    project.upload("a.jsonl", lines(*rows[:40], *({"text": each["text"]} for each in rows[40:])), answers=1)

    def check(queue):
        number = project.ask("POST", f"/next/{queue}")["number"]
        assert project.ask("POST", f"/next/{queue}")["number"] == number
        data = rows[number - 1]["data"]
        assert project.correct(number, city=data["city"] or "", wish=json.dumps(data["wish"])).is_success
        return number

    assert project.run()["run"]["examples"] == 40
    least_sure = min(project.records()[40:], key=lambda each: round(each["confidence"], 6))
    assert check("suggested") == least_sure["row"]
    sample = [check("random") for _ in range(60)]
    project.ask("PATCH", json={"precision": 0.8})
    state = project.run()
    assert state["run"]["examples"] == 41 and min(sample) > 40
    assert state["sample"]["size"] == 60 and state["sample"]["right"] >= 54 and "80%" in state["sample"]["statement"]
    accepted = [each for each in project.records() if not (each["review"] or each["checked"])]
    assert len(accepted) == state["counts"]["accepted"] > 100
    assert sum(each["data"] == rows[each["row"] - 1]["data"] for each in accepted) >= 0.8 * len(accepted)
    assert project.ask("GET", "/rows", params={"show": "accepted"})["count"] == len(accepted)

    zipfile.ZipFile(io.BytesIO(project.download("folder"))).extractall(tmp_path)
    with Extractor.load(tmp_path / "tuned") as extractor:
        assert extractor.extract([each["text"] for each in accepted]) == [each["data"] for each in accepted]
        assert extractor.bound.checked == 60
