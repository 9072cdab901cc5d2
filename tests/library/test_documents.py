"""Documents through the command, the library and the server, with a real model."""

import json
from pathlib import Path

import pytest

from ferrule import Extractor, Refusal
from ferrule.core.settings import DEFAULT_MODEL
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from tests.documents import invoices, pdf
from tests.support import ServerThread, record, refusal, run_cli

pytestmark = pytest.mark.full

SCHEMA = record(
    seller={"type": "string", "x-quote": True, "description": "The company that issued the invoice"},
    invoice_number={"type": "string", "x-quote": True, "pattern": r"^[A-Z]+-\d+$"},
    date={"type": "string", "format": "date"},
    total={"type": "number", "x-parse": "amount"},
)
RECORD = {"seller": "Harbour Tools Ltd", "invoice_number": "INV-3308", "date": "2026-05-13", "total": 159.0}
TOTAL = pytest.approx([0.68, 0.45, 0.77, 0.49], abs=0.02)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("invoices")
    for name, content in (invoices() | {"torn.pdf": b"%PDF-1.4"}).items():
        (folder / name).write_bytes(content)
    return folder


def check(rows):
    """In order of name: Word, email, web page, scan, PDF, and one that is damaged."""
    *good, torn = rows
    assert [row["data"] for row in good] == [RECORD] * 5 and "torn.pdf is a damaged" in torn.get(
        "error", torn["status"]
    )
    boxes = [row["values"][-1].get("boxes") for row in good]
    assert boxes == [None, [on_page := {"page": 1, "edges": TOTAL}], None, [on_page], [on_page]]
    assert {row["text"][slice(*row["fields"]["total"]["spans"][0])] for row in good} == {"159.00"}


def test_one_invoice_in_five_formats_gives_one_record(folder, tmp_path):
    command = ("extract", "--schema", json.dumps(SCHEMA), folder, "--details", "-o", output := tmp_path / "out.jsonl")
    assert run_cli(*command).returncode == 3
    check([json.loads(line) for line in output.read_text().splitlines()])
    assert len(list((tmp_path / "out.jsonl.pages").iterdir())) == 1  # for --retry-failed


def test_they_go_to_an_extractor_as_paths(folder):
    with Extractor(SCHEMA) as extractor:
        scanned, absent = extractor.extract(
            [folder / "invoice.jpg", folder / "absent.pdf"], details=True, use_tqdm=False
        )
        (typed,) = extractor.extract(scanned.text, details=True, use_tqdm=False)
        assert scanned.value == RECORD and list(scanned.fields["total"].boxes[0].edges) == TOTAL
        assert scanned.confidence < typed.confidence and "No such file" in absent.reason
        assert extractor.evaluate([{"document": folder / "invoice.pdf", "data": RECORD}], use_tqdm=False).f1 == 1
        with pytest.raises(Refusal, match="give Path"):
            extractor.extract(str(folder / "invoice.pdf"))


def test_they_go_to_a_server_as_uploads_and_never_by_name(folder):
    with ServerThread(DEFAULT_MODEL) as server:
        files = [("file", (path.name, path.read_bytes())) for path in sorted(folder.iterdir())]
        records = server.http.post("/v1/extract", files=[*files, ("schema", json.dumps(SCHEMA))]).json()["records"]
        check(records)
        assert records[0]["name"] == "invoice.docx"
        named = {
            "texts": "Hi",
            "schema": SCHEMA,
            "examples": [{"document": str(folder / "invoice.pdf"), "data": RECORD}],
        }
        assert refusal(server.http.post("/v1/extract", json=named))["param"] == "examples"
        form = {"file": str(folder / "invoice.pdf"), "schema": json.dumps(SCHEMA)}
        assert server.http.post("/v1/extract", data=form, files={"locale": b"en"}).status_code == 400


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "document,who\nin/a.pdf,Ada\nin/b.pdf,Bo\n"),
        (
            "a.jsonl",
            '{"document": "in/a.pdf", "who": "Ada"}\n{"document": "b.pdf", "who": "Bo"}\n{"text": "Cy", "who": "Cy"}',
        ),
    ],
)
def test_an_example_may_name_a_document_beside_its_file(tmp_path, name, content):
    (tmp_path / "in").mkdir()
    Path(tmp_path, "in", "a.pdf").write_bytes(pdf(["Ada paid"]))
    (tmp_path / name).write_text(content)
    examples = read_examples(tmp_path / name, Schema(record(who={"type": "string", "x-quote": True})))
    assert examples.labelled[0].text == "Ada paid" and "b.pdf cannot be read" in examples.faults[0]
