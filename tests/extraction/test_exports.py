"""Examples as labelling tools and pandas write them."""

import csv
import json

import pandas
import pytest

from ferrule import Refusal
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from ferrule.extraction.short_schema import schema_of_fields

SCHEMA = Schema(schema_of_fields("customer, total?: amount, tags: [late|broken]"))
TEXT = "Ada Lowe paid $1,250.00"
DATA = {"customer": "Ada Lowe", "total": 1250, "tags": ["late", "broken"]}
SPANS = [{"start": 0, "end": 8, "label": "CUSTOMER"}, {"start": 14, "end": 23, "label": "total"}]
MARKED = [{"start": each["start"], "end": each["end"], "labels": [each["label"]]} for each in SPANS]
RESULT = [{"from_name": "label", "value": each} for each in MARKED]
RESULT += [{"from_name": "topics", "value": {"choices": DATA["tags"]}}]
PRODIGY = {"text": TEXT, "spans": SPANS, "accept": DATA["tags"]}


def argilla(status):
    responses = {"entities": [{"value": SPANS, "status": status}], "tags": [{"value": DATA["tags"], "status": status}]}
    return {"fields": {"text": TEXT}, "responses": responses}


def flat_argilla(status):
    columns = {f"{name}.responses": [value] for name, value in (("entities", SPANS), ("tags", DATA["tags"]))}
    return {"text": TEXT} | columns | {f"{name}.status": [status] for name in columns}


def label_studio(was_cancelled):
    return {"id": 1, "data": {"text": TEXT}, "annotations": [{"result": RESULT, "was_cancelled": was_cancelled}]}


@pytest.mark.parametrize(
    ("taught", "rejected"),
    [
        (PRODIGY | {"answer": "accept"}, PRODIGY | {"answer": "reject"}),
        (label_studio(False), label_studio(True)),
        (argilla("submitted"), argilla("discarded")),
        (flat_argilla("submitted"), flat_argilla("draft")),
        (label_studio(False), label_studio(False) | {"annotations": [7]}),
    ],
    ids=["Prodigy", "Label Studio", "Argilla", "Argilla, flat", "broken"],
)
def test_an_export_is_read_and_a_rejected_row_is_not_taught(tmp_path, taught, rejected):
    (path := tmp_path / "export.json").write_text(json.dumps([taught, rejected]))
    examples = read_examples(path, SCHEMA)
    assert [(each.text, each.data) for each in examples.labelled] == [(TEXT, DATA)] and len(examples.faults) == 1


def test_spans_count_in_the_text_as_it_was_and_a_rejected_one_is_not_taught():
    spans = [{"start": 2, "end": 5, "label": "customer"}, {"start": 6, "end": 7, "label": "total", "answer": "reject"}]
    (example,) = read_examples([{"text": "  Ada 5", "spans": spans, "answer": "accept"}], SCHEMA).labelled
    assert example.data == {"customer": "Ada"}


def test_label_studios_table(tmp_path):
    with open(path := tmp_path / "export.csv", "w", newline="") as file:
        cells = [1, json.dumps(MARKED), json.dumps({"choices": DATA["tags"]}), TEXT]
        csv.writer(file).writerows([["annotation_id", "label", "tags", "text"], cells])
    assert read_examples(path, SCHEMA).labelled[0].data == DATA


def test_a_table_of_pandas_and_its_file(tmp_path):
    rows = [DATA, {"customer": "Ada", "total": None, "tags": []}]
    frame = pandas.DataFrame([{"text": TEXT} | row for row in rows])
    frame.to_csv(tmp_path / "frame.csv")
    for given in (frame, tmp_path / "frame.csv"):
        assert [each.data for each in read_examples(given, SCHEMA).labelled] == rows


def test_a_table_is_no_list_of_texts(random_llm):
    frame = pandas.DataFrame({"text": ["a"]})
    with pytest.raises(Refusal, match="its column of texts"):
        random_llm.extract(frame, schema_of_fields("word"))
    assert random_llm.extract(frame["text"], schema_of_fields("word")) == [{"word": "a"}]
