"""The playground's extraction view."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ferrule.core.settings import ServerSettings
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from tests.server.browsing import chromium, keep_picture, needs_chromium, visit
from tests.support import ServerProcess, ServerThread, edit_json, eventually, post_and_never_read, record

pytestmark = needs_chromium

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
QUOTE = {"type": "string", "x-quote": True}
MARKUP, LARGE = "<img src=x onerror=alert(1)>", 2**60 + 1
SCHEMA = record(
    order=QUOTE | {"pattern": r"^ORD-\d+$"},
    constructor=QUOTE | {"type": ["string", "null"], "pattern": "^[A-Z][a-z]+ [A-Z][a-z]+$"},
    **{MARKUP: {"enum": [LARGE, "=1+1"]}},
)
TEXTS = [f"😀𐐀 {MARKUP} ORD-12 from Ada Lowe", "=SUM(A1) ORD-7", "Nothing to find"]
ENDLESS = {"type": "array", "items": {"type": "string", "minLength": 2000}, "minItems": 25}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def served(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


@contextmanager
def extraction_view(browser, url, schema, **options):
    with visit(browser, f"{url}/#extract", **options) as page:
        page.get_by_label("Schema of a record").fill(json.dumps(schema))
        expect(page.locator("#record-verdict")).to_have_text("Accepted.")
        yield page


def extract(page, outcome):
    page.keyboard.press("Control+Enter")
    expect(page.locator("#progress")).to_contain_text(outcome)


def row(page, number):
    return page.locator("#records tbody tr").filter(has=page.get_by_role("rowheader", name=str(number), exact=True))


def downloaded(page, what, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {what}").click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def drop(page, name, content):
    make = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, [name, list(content)])})


def test_the_shipped_examples_run(browser, server):
    with visit(browser, server.url, viewport={"width": 1400, "height": 860}) as page:
        page.get_by_role("link", name="Extract").click()
        expect(page.locator("#record-verdict")).to_have_text("Accepted.")
        extract(page, "Done: 8 rows in")
        expect(row(page, 1).locator("mark[title*=order]")).to_have_text("ORD-48213")
        keep_picture(page, "extraction")
        page.locator("#job-example").select_option("Dates and amounts")
        extract(page, "Done: 3 rows")
        expect(row(page, 1).locator("mark[title*=date]")).to_have_text("13/01/2024")
        expect(row(page, 1)).to_contain_text("2024-01-13")


def test_corrections_by_keyboard_become_examples_and_download_as_such(browser, served, tmp_path):
    with extraction_view(browser, served.url, SCHEMA) as page:
        page.locator("#texts").fill("\n\n".join(TEXTS))
        extract(page, "Done: 3 rows (1 failed)")
        expect(row(page, 1).locator("mark[title=order]")).to_have_text("ORD-12")
        assert row(page, 1).locator(".text").text_content() == TEXTS[0] and not page.locator("main img").count()
        expect(row(page, 3)).to_contain_text("no span")

        page.locator("#order").focus()
        for key in ("Tab", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        page.keyboard.type("Ada Byron\n")
        expect(page.get_by_role("alert")).to_contain_text("not in its text")
        page.keyboard.press("Control+a")
        page.keyboard.type("Ada Lowe")
        for key in ("Tab", "Home", "Enter"):
            page.keyboard.press(key)
        expect(row(page, 1).locator("mark[title=constructor]")).to_have_text("Ada Lowe")
        expect(row(page, 1).get_by_title("Correct constructor")).to_be_focused()
        for key in ("ArrowDown", "ArrowRight", "ArrowRight", "Space"):
            page.keyboard.press(key)
        expect(page.locator("#example-count")).to_contain_text("2 examples")

        page.reload()
        expect(page.locator("#record-verdict")).to_have_text("Accepted.")
        with page.expect_request("**/v1/extract") as asked:
            page.get_by_role("button", name="Extract again with examples").click()
        expect(page.locator("#progress")).to_contain_text("with 2 examples")
        sent = asked.value.post_data_json
        first = {"text": TEXTS[0], "data": {"order": "ORD-12", "constructor": "Ada Lowe", MARKUP: LARGE}}
        assert sent["texts"] == TEXTS[2:] and sent["examples"][0] == first
        for what, faults in (("examples", 0), ("records", 1)):  # `--examples` and `ferrule tune` both read them so
            read = read_examples(downloaded(page, what, tmp_path), Schema(SCHEMA))
            assert [{"text": each.text, "data": each.data} for each in read.labelled] == sent["examples"]
            assert len(read.faults) == faults

        for schema, count in (
            (SCHEMA | {"properties": SCHEMA["properties"] | {"new": {"type": "null"}}}, 0),
            (SCHEMA, 2),
        ):
            page.get_by_label("Schema of a record").fill(json.dumps(schema))
            page.keyboard.press("Control+Enter")
            expect(page.locator("#example-count")).to_contain_text(f"{count} examples")


def test_a_dropped_file_on_a_phone(browser, served):
    with extraction_view(browser, served.url, SCHEMA, color_scheme="dark", **PHONE) as page:
        table = f'\r\nid;Body\r\n1;"Zoë sent\r\nORD-3 {"back" * 30}"\r\n2;\r\n'
        drop(page, "<b>mail.csv", table.encode("cp1252"))
        expect(page.locator("#file-status")).to_contain_text("give --column with one of ['id', 'Body']")
        page.get_by_label("--column").fill("body")
        page.get_by_label("--column").blur()
        expect(page.locator("#loaded-name")).to_have_text("<b>mail.csv: 2 rows")
        page.locator("#start").tap()
        expect(page.locator("#progress")).to_contain_text("Done: 2 rows (1 failed)")
        expect(row(page, 1).locator(".text")).to_contain_text("Zoë sent\nORD-3")
        expect(row(page, 2)).to_contain_text("it has nothing in")
        row(page, 1).get_by_title("Correct order").tap()
        box = page.get_by_role("dialog").bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 360
        page.get_by_role("button", name="Save as an example").tap()
        expect(row(page, 1)).to_contain_text("Checked")
        widths = "() => [document.documentElement, records].map((each) => each.scrollWidth)"
        assert max(page.evaluate(widths)) <= 360
        keep_picture(page, "extraction-phone")


def test_a_record_that_is_no_object_and_texts_of_several_lines(browser, served):
    schema = {"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2}
    with extraction_view(browser, served.url, schema) as page:
        page.locator("#texts").fill("One\ntext\n\nAnother")
        page.get_by_text("How texts and files are read").click()
        page.get_by_label("A pasted text is").select_option("each paragraph")
        extract(page, "Done: 2 rows in")
        row(page, 1).get_by_title("Correct record").click()
        page.keyboard.type('["b", "a"]\n')
        expect(row(page, 1).locator(".value")).to_have_text("b; a")


def test_work_of_format_1_opens_and_one_tab_does_not_erase_anothers_examples(browser, served):
    stored = json.loads((Path(__file__).parent / "playground_format_1.json").read_text())
    items = [{"name": name, "value": json.dumps(value)} for name, value in stored.items()]
    state = {"origins": [{"origin": served.url, "localStorage": items}]}
    with visit(browser, f"{served.url}/#extract", storage_state=state) as page:
        expect(page.locator("#job-example")).to_have_value("Your draft 1")
        expect(row(page, 2).get_by_title("Correct team")).to_contain_text("repaircorrected")
        outer, inner = row(page, 1).locator("mark[title*=product]").all()
        expect(outer).to_have_class("field-1")
        expect(inner).to_have_class("field-2")  # the order's number, within the product's quote
        page.get_by_label("Order").select_option("Least confident first")
        expect(page.get_by_role("rowheader")).to_have_text(["3", "1", "2"])

        (other := page.context.new_page()).goto(page.url)
        page.get_by_label("Row 3 is right").click()
        expect(page.locator("#example-count")).to_contain_text("3 examples")
        expect(page.get_by_role("rowheader")).to_have_text(["3", "1", "2"])
        other.get_by_label("Row 1 is right").click()
        expect(other.locator("#example-count")).to_contain_text("1 example")
        (later := page.context.new_page()).goto(page.url)
        expect(later.locator("tr.checked th")).to_have_text(["2", "3"])


@pytest.mark.full
def test_a_file_waits_for_the_key_and_its_rows_for_room_in_the_queue(browser, tiny_model):
    with (
        ServerThread(tiny_model, ServerSettings(api_key=["secret"]), max_num_seqs=1, max_queued_requests=0) as server,
        visit(browser, f"{server.url}/#extract") as page,
    ):
        drop(page, "a.txt", b"One\n" * 20)
        expect(page.locator("#file-status")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("secret")
        expect(page.locator("#loaded-name")).to_have_text("a.txt: 20 rows")
        page.get_by_label("Schema of a record").fill('{"type": "boolean"}')
        long = {"texts": ["Once"] * 1000, "schema": {"type": "string", "minLength": 400}}
        with post_and_never_read(server.address, "/v1/extract", long, "Authorization: Bearer secret\r\n"):
            eventually(lambda: server.service.jobs)
            extract(page, "Waiting at 0 of 20 rows. The queue is full")
            expect(page.locator("#connection")).to_be_empty()
        expect(page.locator("#progress")).to_contain_text("Done: 20 rows in")


@pytest.mark.full
def test_a_thousand_rows_and_a_server_that_dies_and_returns(browser, editable_model, tmp_path):
    edit_json(editable_model / "config.json", max_position_embeddings=32768)
    lines = "text\n" + "".join(f"Message {number}\n" for number in range(1, 1001))
    (tmp_path / "many.csv").write_text(lines)
    with (
        ServerProcess(editable_model) as first,
        extraction_view(browser, first.url, record(kind={"enum": ["cat", "dog", "fish"]})) as page,
        visit(browser, first.url) as other,
    ):
        routes = []  # those after the first three wait, so that the table is surely unfinished
        page.route("**/v1/extract", lambda route: (routes.append(route), len(routes) > 3 or route.continue_()))
        page.locator("#file").set_input_files(tmp_path / "many.csv")
        extract(page, "24 of 1,000 rows")
        other.get_by_label("JSON schema").fill(json.dumps(ENDLESS))
        other.get_by_label("Max tokens").fill("32000")
        other.locator("#run").click()
        expect(other.locator("#answer span").first).to_be_visible()
        first.process.kill()
        first.process.wait()
        for route in routes[3:]:
            route.continue_()
        page.unroute("**/v1/extract")
        expect(other.locator("#outcome")).to_have_text("The server stopped, so this answer is not whole.")
        expect(page.locator("#progress")).to_have_text(
            "The table is not whole: the server stopped at 24 of 1,000 rows."
        )
        with ServerProcess(editable_model, "--port", first.url.rpartition(":")[2]):
            expect(other.locator("#outcome")).to_contain_text("The server is back")
            expect(other.locator("#connection")).to_be_empty()
            expect(page.locator("#progress")).to_contain_text("Done: 1,000 rows in")
        records = [json.loads(line) for line in downloaded(page, "records", tmp_path).read_text().splitlines()]
        assert [each["text"] for each in records] == lines.splitlines()[1:]
        order = [str(each["row"]) for each in sorted(records, key=lambda each: each["confidence"])]
        page.get_by_label("Order").select_option("Least confident first")
        expect(page.get_by_role("rowheader")).to_have_text(order[:50])
        page.get_by_label("Order").focus()
        for key, place in (("Tab", 0), ("PageDown", 50), ("ArrowUp", 49), ("End", 999)):
            page.keyboard.press(key)
            expect(row(page, order[place]).get_by_title("Correct kind")).to_be_focused()
        expect(page.locator("#page")).to_have_text(re.compile("^951 to 1,?000 of 1,000"))
