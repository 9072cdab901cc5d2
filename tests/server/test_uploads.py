"""The routes behind the playground's extraction view."""

import gzip
import io

import openpyxl
import pytest

from tests.documents import pdf
from tests.support import ServerThread, record, refusal

TEXTS = ["Zoë's café, €5", '=HYPERLINK("x")']
CSV = 'id;Text\r\n1;"Zoë\'s café, €5"\r\n2;"=HYPERLINK(""x"")"\r\n'
QUOTE = {"type": "string", "x-quote": True}


@pytest.fixture(scope="module")
def served(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def upload(server, name, content, **options):
    return server.http.post("/playground/rows", params={"name": name} | options, content=content)


def workbook():
    book = openpyxl.Workbook()
    for number, text in enumerate(["body", *TEXTS], 1):
        book.active.cell(number, 1, text).data_type = "s"
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_files_are_read_as_the_command_reads_them(served):
    for name, content, options, texts in (
        ("../../a.CSV", CSV.encode("cp1252"), {}, TEXTS),
        ("a.csv.gz", gzip.compress(CSV.encode("utf-16")), {}, TEXTS),
        ("a.xlsx", workbook(), {"column": "body"}, TEXTS),
        ("a.pdf", pdf(["Two", "lines"]), {}, ["Two\nlines"]),
        (__file__, b"The name is no path", {}, ["The name is no path"]),
    ):
        assert [row["text"] for row in upload(served, name, content, **options).json()["rows"]] == texts


def test_what_cannot_be_read_is_named(served):
    for name, content, options, cause in (
        ("a.xlsx", workbook(), {}, "a.xlsx has no column 'text'; give --column with one of ['body']"),
        ("a.txt", b"", {}, "no rows"),
        ("a.txt", b"row\n" * 10_001, {}, "10000 rows"),
        ("a.txt", b"row", {"format": "folder"}, "format: should be one of"),
        ("a.csv", b"row", {"header_line": "-1"}, "header_line"),
    ):
        assert cause in refusal(upload(served, name, content, **options))["message"]


def test_a_correction_is_read_by_its_fields_type_and_held_to_the_rules_of_examples(served):
    schema = record(
        zip={"type": "string"},
        count={"type": ["integer", "null"]},
        things={"type": "array", "items": QUOTE},
        day={"type": "string", "x-parse": "date"},
    )
    text, data = "😀 cats and a cat, 13 May 2024", {"zip": "", "count": 1, "things": [], "day": "2024-05-13"}
    changes = [{"zip": "01234", "count": "", "things": "cat; cats"}, {"count": "many"}, {"things": "dog"}]
    examples = [{"text": text, "data": data, "cells": cells} for cells in changes]
    reply = served.http.post("/playground/check", json={"schema": schema, "examples": examples}).json()
    right, mistyped, absent = reply["examples"]
    assert right["data"] == data | {"zip": "01234", "count": None, "things": ["cat", "cats"]}
    assert [right["fields"][name]["spans"] for name in ("things", "day")] == [[[13, 16], [2, 6]], [[18, 29]]]
    assert "#/count" in mistyped["error"] and "not in its text" in absent["error"] and not reply["warnings"]
