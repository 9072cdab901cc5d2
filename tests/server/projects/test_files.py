"""What goes into a project, and what comes out of it."""

import csv
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pytest
from starlette.testclient import TestClient

from ferrule.core.settings import ServerSettings
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from tests.documents import pdf
from tests.server.projects.harness import PROJECTS, QUOTE, Project, lines
from tests.server.storage.harness import storing
from tests.support import ServerThread, record, refusal

TEXTS = ["Zoë's café, €5", '=HYPERLINK("x")']
CSV = 'id;Text\r\n007;"Zoë\'s café, €5"\r\n@8;"=HYPERLINK(""x"")"\r\n'
KIND = record(kind={"enum": ["=1+1", "b"]})


def workbook():
    book = openpyxl.Workbook()
    for number, text in enumerate(["body", *TEXTS], 1):
        book.active.cell(number, 1, "id" if number == 1 else number)
        book.active.cell(number, 2, text).data_type = "s"
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("../../a.CSV", CSV.encode("cp1252"), TEXTS),
        ("a.csv.gz", gzip.compress(CSV.encode("utf-16")), TEXTS),
        ("a.xlsx", workbook(), TEXTS),
        ("a.pdf", pdf(["Two", "lines"]), ["Two\nlines"]),
        (__file__, b"The name is no path", ["The name is no path"]),
    ],
    ids=["csv", "gzip", "xlsx", "pdf", "path"],
)
def test_files_are_read_as_the_command_reads_them(served, name, content, texts):
    assert (project := Project(served)).upload(name, content).is_success
    assert [each["text"] for each in project.records()] == texts


def test_a_preview_adds_nothing_and_says_how_the_file_is_split(served):
    preview = (project := Project(served)).upload("a.xlsx", workbook(), preview=1).json()["preview"]
    assert (preview["count"], preview["columns"]) == (2, ["id", "body"])
    assert preview["split"] == "one for each row, from the column body" and not project.state()["files"]
    assert project.upload("a.xlsx", workbook(), preview=1, column="id").json()["preview"]["texts"] == ["2", "3"]


def test_what_cannot_be_read_is_named(served):
    project = Project(served)
    for name, content, options, cause in (
        ("a.xlsx", workbook(), {"column": "x"}, "a.xlsx has no column 'x'"),
        ("a.txt", b"", {}, "no rows"),
        ("a.txt", b"row\n" * 20_001, {}, "20000 rows"),
        ("a.txt", b"row", {"format": "folder"}, "format: should be one of"),
        ("a.csv", b"row", {"header_line": "-1"}, "header_line"),
    ):
        assert cause in refusal(project.upload(name, content, **options))["message"]


def test_downloads_keep_the_users_ids_and_text_stays_text(served, tmp_path):
    (project := Project(served, KIND)).upload("a.csv", CSV.encode())
    project.run()
    assert project.correct(2, kind='"=1+1"').is_success
    assert [(each["input"], each["checked"]) for each in project.records()] == [
        ({"id": "007"}, False),
        ({"id": "@8"}, True),
    ]
    sheet = openpyxl.load_workbook(io.BytesIO(project.download("xlsx"))).active
    cells = {head.value: cell for head, cell in zip(sheet[1], sheet[3], strict=True)}
    assert [(cells[name].value, cells[name].data_type) for name in ("text", "input.id", "data.kind")] == [
        (each, "s") for each in (TEXTS[1], "@8", "=1+1")
    ]
    (path := tmp_path / "records.csv").write_bytes(project.download("csv"))
    first, second = csv.DictReader(io.StringIO(path.read_text("utf-8-sig")))
    assert (first["input.id"], second["input.id"], second["data.kind"]) == ("007", "'@8", "'=1+1")
    assert [each.text for each in read_examples(path, Schema(KIND)).labelled] == TEXTS


def test_a_models_records_are_not_taken_for_answers_and_a_persons_table_can_be(served):
    (project := Project(served, KIND)).upload("a.csv", CSV.encode())
    project.run()
    for kind in ("csv", "jsonl"):
        assert not project.upload(f"a.{kind}", project.download(kind), preview=1).json()["preview"]["has_answers"]
    other = Project(served, record(kind={"enum": ["a", "b"]}, things={"type": "array", "items": QUOTE}))
    assert other.upload("a.csv", b"text,Kind,things\nA cat and a dog,a,cat; dog\nNone,b,", answers=1).is_success
    assert [each["data"] for each in other.records("examples")] == [
        {"kind": "a", "things": ["cat", "dog"]},
        {"kind": "b", "things": []},
    ]
    (notice,) = other.upload("b.csv", b"text,kind\nA cow,B.", answers=1).json()["notices"]
    assert "fit no field, such as 'B.' for kind at line 2" in notice
    cut = b'text,kind,things\nred,a,"[""red"", ""blue"""'
    assert "begins like a list" in refusal(other.upload("a.csv", cut, answers=1))["message"]


def test_what_examples_leave_out_is_empty_and_a_column_called_data_is_kept(served):
    schema = record(kind={"enum": ["a", None]}, note=QUOTE, name=QUOTE) | {"required": ["kind", "name"]}
    given = [{"kind": "a", "note": "A", "name": "A"}, {"name": "A"}]
    project = Project(served, schema)
    project.upload("a.jsonl", lines(*({"text": f"A {n}", "data": each} for n, each in enumerate(given))), answers=1)
    assert [each["data"] for each in project.records("examples")] == [given[0], {"kind": None, "name": "A"}]
    project.upload("b.csv", b"text,data\nOla,13/05/2024", answers=1)
    assert project.records()[2]["input"] == {"data": "13/05/2024"}


def test_odd_values_in_a_file_cost_at_most_their_row(served):
    deep = "[" * 300 + "]" * 300
    odd = ['"text": "a\\ud800"', '"text": "b", "id": "\\ud800"', f'"text": "c", "id": {deep}', '"text": "\\u0000d"']
    project = Project(served, KIND)
    assert project.upload("a.jsonl", "".join(f"{{{each}}}\n" for each in ['"text": "ok"', *odd])).is_success
    project.run()
    assert len(project.records()) == len(project.ask("GET", "/rows")["cards"]) == 5 and project.download("xlsx")
    assert Project(served, export=project.download("project")).records() == project.records()


def test_examples_wait_for_their_fields_and_yield_to_a_persons_corrections(served):
    examples = lines(*({"text": text, "data": {"kind": "b"}, "input": {"id": 2**60 + 1}} for text in TEXTS))
    (project := Project(served)).upload("a.jsonl", examples, answers=1)
    project.set_schema(KIND)
    assert project.correct(1, kind='"=1+1"').is_success
    project.upload("a.jsonl", examples, answers=1)
    found = [(each["data"]["kind"], each["checked"], each["input"]) for each in project.records()]
    assert found == [("=1+1", True, {"id": 2**60 + 1}), ("b", True, {"id": 2**60 + 1})]


def test_answers_for_a_known_text_bring_their_other_columns(served):
    (project := Project(served, KIND, ["One"])).upload("a.csv", b"id,text,kind\n007,One,b", answers=1)
    assert [(each["input"], each["data"]) for each in project.records()] == [({"id": "007"}, {"kind": "b"})]


def test_an_export_comes_back_whole_and_a_damaged_one_adds_nothing(served):
    project = Project(served, record(name=QUOTE), ["Ada", "Bo"])
    project.upload("a.pdf", pdf(["From Cy"]))
    project.run()
    project.correct(3, name="Cy")
    copy = Project(served, export=(export := project.download("project")))
    assert copy.records() == project.records() and copy.records()[2]["fields"]["name"]["boxes"]
    assert copy.send("GET", "/rows/3/pages/1").content.startswith(b"\xff\xd8")
    assert "no picture" in refusal(copy.send("GET", "/rows/3/pages/2"), 404)["message"]
    before = served.http.get(PROJECTS).json()
    for content, cause in (
        (export[:-20], "damaged at line 6"),
        (export[: export.rindex(b'{"row"')], "cut short"),
        (b"", "no exported project"),
        (CSV.encode(), "no exported project"),
        (lines({"ferrule_project": 2}), "later release"),
    ):
        assert cause in refusal(served.http.post(PROJECTS, content=content))["message"]
    assert served.http.get(PROJECTS).json() == before


def test_an_export_of_format_1_opens(served):
    project = Project(served, export=Path(__file__).with_name("format-1.ferrule").read_bytes())
    first, second, third = project.records()
    assert (first["data"], first["checked"], first["input"]) == ({"name": "Ada"}, True, {"id": "007"})
    assert second["status"] == "ok" and third["fields"]["name"]["boxes"]
    project.set_schema(record(name=QUOTE, kind={"enum": ["a", "b"]}))
    assert project.records()[0]["data"] == {"name": "Ada", "kind": "b"}


def test_each_key_has_its_own_projects_and_a_deleted_one_leaves_no_trace(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path, api_key=["first", "second"]) as server:
        project = Project(server, KIND, ["A rare secret"], key="first")
        other = Project(server, key="second", project_id=project.id)
        for method, path in (("GET", ""), ("DELETE", ""), ("GET", "/rows/1"), ("GET", "/downloads/project")):
            assert other.send(method, path).status_code == 404
        own = Project(server, key="second")
        assert own.send("DELETE", f"/files/{project.state()['files'][0]['id']}").is_success
        assert project.state()["counts"]["rows"] == 1 and server.http.get(PROJECTS).status_code == 401
        assert [each["id"] for each in server.http.get(PROJECTS, headers=own.headers).json()["projects"]] == [own.id]
        project.ask("DELETE")
        assert not any(b"rare secret" in path.read_bytes() for path in tmp_path.glob("ferrule.*"))


def test_without_a_store_a_project_works_and_nothing_is_written(tiny_model, tmp_path):
    with ServerThread(tiny_model, ServerSettings(store=False, data_dir=str(tmp_path / "data"))) as server:
        (project := Project(server, KIND, TEXTS)).run()
        assert [each["status"] for each in project.records()] == ["ok", "ok"]
        assert not json.loads(server.http.get(PROJECTS).text)["is_stored"] and not (tmp_path / "data").exists()


@pytest.mark.parametrize("store", [True, False])
def test_without_a_key_projects_are_for_this_machine_alone(tiny_model, tmp_path, store):
    settings = ServerSettings(host="0.0.0.0", store=store, data_dir=str(tmp_path))
    with ServerThread(tiny_model, settings) as server:
        project = Project(server, KIND, TEXTS)
        stranger = TestClient(server._server.config.app, "http://localhost", client=("192.0.2.1", 1))
        for path in (PROJECTS, f"{PROJECTS}/{project.id}/downloads/project"):
            assert "own machine" in refusal(stranger.get(path), 403)["message"]
            for headers in ({"host": "rebound.example"}, {"origin": "https://other.example"}):
                assert server.http.get(path, headers=headers).status_code == 403
        project.ask("PATCH", json={"question": {"record_schema": " "}})
        assert project.state()["names"] == [] and project.send("DELETE").is_success
