"""The playground's extraction view."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ferrule.core.settings import ServerSettings
from tests.documents import pdf, saved, scan
from tests.server.browsing import PHONE, chromium, keep_picture, needs_chromium, visit
from tests.server.projects.harness import QUOTE, Project
from tests.server.storage.harness import storing
from tests.support import ServerProcess, ServerThread, eventually, record

pytestmark = needs_chromium

MARKUP, LARGE = "<img src=x onerror=alert(1)>", 2**60 + 1
TEAM = {"team": {"enum": ["billing", "repair"]}}
SCHEMA = record(name=QUOTE, **TEAM)
TEXTS = ["From Ada Lowe, on a bill", "From Bo Grant, on a kettle", "From Cy Reyes, on a lamp"]
WIDE = {"viewport": {"width": 1400, "height": 900}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def served(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path / "data") as server:
        yield server


@contextmanager
def opened(browser, server, schema=SCHEMA, texts=TEXTS, **options):
    project = Project(server, schema, texts)
    with visit(browser, f"{server.url}/#extract/{project.id}", **options) as page:
        expect(page.locator("#text-count")).to_contain_text("text")
        yield page, project


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def extract(page, outcome):
    page.keyboard.press("Control+Enter")
    expect(page.locator("#progress")).to_contain_text(outcome)


def row(page, number):
    return page.get_by_role("article").filter(has=page.get_by_role("heading", name=f"Row {number}", exact=True))


def box(page, name):
    return page.locator("#editor").get_by_label(name, exact=True)


def correct(page, number, **values):
    button(page, f"Correct row {number}").click()
    for name, value in values.items():
        box(page, name).select_option(label=value) if name in ("team", "size") else box(page, name).fill(value)
    save(page)


def save(page):
    button(page, "Save").click()
    expect(page.locator("#editor")).to_be_hidden()


def select(page, words):
    """Drags the mouse from within their first letter to within their last."""
    ends = """(text, words) => {
        const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT), letters = [];
        for (let node; (node = walker.nextNode()); ) for (let at = 0; at < node.length; at++) letters.push([node, at]);
        const start = text.textContent.indexOf(words);
        return [start + 1, start + words.length - 2].map((index) => {
            const [node, at] = letters[index], range = new Range();
            range.setStart(node, at), range.setEnd(node, at + 1);
            const { x, y, width, height } = range.getBoundingClientRect();
            return [x + width / 4, y + height / 2].map(Math.round);
        });
    }"""
    first, last = page.locator("#editor .text").evaluate(ends, words)
    page.mouse.move(*first)
    page.mouse.down()
    page.mouse.move(*last, steps=20)
    page.mouse.up()


def downloaded(page, kind):
    page.get_by_label("What to download").select_option(kind)
    with page.expect_download() as download:
        button(page, "Download").click()
    return Path(download.value.path()).read_bytes()


def records(page):
    return [json.loads(line) for line in downloaded(page, "jsonl").splitlines()]


def drop(page, name, content):
    make = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(make, [name, list(content)])})


def add_field(parent, name, kind, adding="Add a field"):
    button(parent, adding).click()
    field = parent.get_by_role("group", name="Field").last
    field.get_by_label("Name").fill(name)
    field.get_by_label("Kind").select_option(label=kind)
    return field


def test_the_shipped_examples_run_and_leave_the_users_file_alone(browser, server):
    with visit(browser, server.url, **WIDE) as page:
        page.get_by_role("link", name="Extract").click()
        button(page, "New project").click()
        expect(page.locator("#text-count")).to_have_text("0 texts")
        drop(page, "mine.txt", b"One\nTwo")
        button(page, "Add 2 texts").click()
        expect(page.locator("#files")).to_contain_text("mine.txt 2 texts, one for each line")
        mine = page.locator("#projects").input_value()
        page.locator("#job-example").select_option("Support tickets")
        expect(page.locator("#text-count")).to_have_text("8 texts")
        extract(page, "Done: 8 rows")
        expect(row(page, 1).locator("mark[title*=order]")).to_have_text("ORD-48213")
        keep_picture(page, "extraction", whole=False)
        page.locator("#job-example").select_option("Dates and amounts")
        expect(page.locator("#text-count")).to_have_text("3 texts")
        extract(page, "Done: 3 rows")
        expect(row(page, 1)).to_contain_text("2024-01-13")
        page.locator("#projects").select_option(mine)
        expect(page.locator("#files")).to_contain_text("mine.txt")


def test_from_a_table_to_checked_records_without_json(browser, served):
    table = f"id,subject,body\n007,Hi,😀 {MARKUP} Ada Lowe had soup for $4.50\n008,Ho,Bo Grant had tea\n009,Ha,Cy\n"
    with visit(browser, f"{served.url}/#extract", **WIDE) as page:
        expect(page.locator("#no-project")).to_be_visible()
        drop(page, "orders.csv", table.encode())
        expect(page.locator("#preview-summary")).to_contain_text("3 texts, one for each row, from the column body")
        page.locator("#column").select_option("subject")
        expect(page.locator("#preview-texts")).to_have_text("HiHoHa")
        page.locator("#column").select_option("body")
        expect(page.locator("#preview-texts")).to_contain_text(MARKUP)
        keep_picture(page, "preview")
        button(page, "Add 3 texts").click()
        add_field(page, "guest", "Words of the text").get_by_label("Description").fill("Who ate")
        team = add_field(page, "team", "A label from a list")
        expect(page.locator("#record-verdict")).to_have_text("Give team its labels, one on each line.")
        team.get_by_label("Labels").fill(f"bar\n{MARKUP}")
        add_field(page, "lines", "Several fields")
        add_field(page, "dish", "Words of the text", "Add a field to it")
        add_field(page, "price", "An amount", "Add a field to it")
        extract(page, "Done: 3 rows")

        button(page, "Correct row 1").click()
        box(page, "guest").focus()
        select(page, "Ada Lowe")
        expect(box(page, "guest")).to_have_value("Ada Lowe")
        box(page, "team").select_option(label=MARKUP)
        while (remove := page.locator("#editor").get_by_role("button", name="Remove")).count():
            remove.first.click()
        button(page, "Add an item to lines").click()
        select(page, "soup")
        page.locator("#editor tbody textarea").last.fill("four")
        button(page, "Save").click()
        expect(page.locator("#editor-fault")).to_contain_text("lines, item 1, price should be a number")
        page.locator("#editor tbody textarea").last.focus()
        select(page, "4.50")
        keep_picture(page, "editor", whole=False)
        save(page)
        expect(row(page, 1).locator(".items td")).to_have_text(["soup", "4.5"])
        first = records(page)[0]
        assert first["data"] == {"guest": "Ada Lowe", "team": MARKUP, "lines": [{"dish": "soup", "price": 4.5}]}
        assert first["input"] == {"id": "007", "subject": "Hi"} and not page.locator("#extract-view img").count()

        page.keyboard.press("Control+Enter")
        expect(page.locator("#teaching")).to_contain_text("learnt from 1")
        expect(page.locator("#progress")).to_have_text("Done: 3 rows")
        keep_picture(page, "checked")
        page.reload()
        expect(page.get_by_label("Name", exact=True)).to_have_count(5)
        page.get_by_label("Show as JSON Schema").check()
        schema = json.loads(page.get_by_label("Schema of a record").input_value())
        assert schema["properties"]["guest"] == QUOTE | {"type": ["string", "null"], "description": "Who ate"}


def test_the_form_keeps_what_it_cannot_show(browser, served):
    schema = record(constructor=QUOTE | {"pattern": "^O"}, code={"enum": [LARGE, 1]}, either={"anyOf": [QUOTE]})
    with opened(browser, served, schema) as (page, project):
        page.get_by_label("Description").first.fill("Its number")
        expect(page.locator("#record-verdict")).to_have_text("Saved.")
        schema["properties"]["constructor"]["description"] = "Its number"
        assert json.loads(project.state()["question"]["record_schema"]) == schema


def test_the_loop_by_keyboard_alone(browser, served):
    def reach(target):
        for _ in range(80):
            if target.evaluate("(node) => node === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError("Tab does not reach it")

    with opened(browser, served, texts=["Ada", "Bo", "Cy"]) as (page, project):
        extract(page, "Done: 3 rows")
        reach(button(page, "Check a random row"))
        page.keyboard.press("Enter")
        expect(box(page, "name")).to_be_focused()
        title = page.locator("#editor-title").text_content()
        page.keyboard.press("Enter")
        expect(page.locator("#editor-title")).not_to_have_text(title)
        page.keyboard.press("Escape")
        expect(page.locator("#accuracy")).to_contain_text("Wholly right on 1 of 1 random row")
        expect(page.locator("#bound")).to_contain_text("It accepts 0 of 2 unchecked rows. A precision of 90% needs")
        reach(button(page, "Check a suggested row"))
        page.keyboard.press("Enter")
        expect(box(page, "name")).to_be_focused()
        page.keyboard.press("Tab")
        page.keyboard.type("r\n")
        expect(page.locator("#warnings")).to_have_text("No row is left to check.")
        (left,) = (each["row"] for each in project.records() if not each["checked"])
        reach(page.get_by_label(f"Row {left} is right"))
        page.keyboard.press("Space")
        expect(row(page, left).locator(".tag").first).to_have_text("checked")
        expect(page.get_by_label(f"Row {left} is right")).to_be_focused()


@pytest.mark.full
def test_a_scan_on_a_phone(browser, served):
    with opened(browser, served, record(name=QUOTE), [], **PHONE) as (page, _):
        drop(page, "scan.png", saved(scan(pdf(["Sold to Ada Lowe", "Thank you"])), "PNG"))
        expect(page.locator("#files")).to_contain_text("scan.png 1 text, the whole document")
        correct(page, 1, name="Ada Lowe")
        expect(row(page, 1).locator(".box")).to_be_visible()
        eventually(lambda: row(page, 1).get_by_alt_text("Page 1").evaluate("(image) => image.naturalWidth"))
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        keep_picture(page, "phone")
        correct(page, 1, name="Ada Löwe")  # the text may have been misread
        assert records(page)[0]["data"] == {"name": "Ada Löwe"}


def test_downloaded_examples_bring_their_labels_back(browser, served):
    with opened(browser, served) as (page, _):
        correct(page, 2, name="Bo Grant", team="repair")
        examples = downloaded(page, "examples")
    with opened(browser, served, texts=[]) as (page, _):
        drop(page, "examples.jsonl", examples)
        button(page, "Add 1 text").click()
        expect(page.get_by_label("Row 1 is right")).to_be_checked()
        expect(row(page, 1).locator(".value")).to_have_text(["Bo Grant", "repair"])


def test_only_a_new_field_is_asked_for_and_corrections_outlive_it(browser, served):
    with opened(browser, served) as (page, _):
        correct(page, 1, name="Ada", team="billing")
        correct(page, 2, name="Bo", team="repair")
        add_field(page, "size", "A label from a list").get_by_label("Labels").fill("small\nlarge")
        expect(row(page, 2)).to_contain_text("still to check: size")
        button(page, "Correct row 1").click()
        expect(box(page, "size")).to_be_focused()
        expect(box(page, "name")).to_be_hidden()
        box(page, "size").select_option(label="large")
        save(page)
        page.get_by_role("group", name="Field").last.get_by_role("button", name="Remove").click()
        expect(page.get_by_label("Row 2 is right")).to_be_checked()
        assert [each["data"]["name"] for each in records(page) if each["checked"]] == ["Ada", "Bo"]


def test_two_tabs_and_an_unticked_row_lose_no_correction(browser, served):
    with opened(browser, served) as (page, project):
        correct(page, 1, name="Ada", team="billing")
        button(page, "Correct row 1").click()
        (other := page.context.new_page()).goto(page.url)
        correct(other, 1, name="Ada Lowe")
        box(page, "team").select_option(label="repair")
        save(page)
        correct(page, 2, name="Bo", team="repair")
        assert project.records()[0]["data"] == {"name": "Ada Lowe", "team": "repair"}

        button(page, "Correct row 2").click()
        correct(other, 2, name="Grant")
        box(page, "name").fill("Bo Grant")
        button(page, "Save").click()
        expect(page.locator("#editor-fault")).to_contain_text("name was set to 'Grant' in another tab")
        save(page)
        page.get_by_label("Row 2 is right").click()
        expect(row(page, 2)).to_contain_text("corrected, not ticked")
        extract(page, "Done: 3 rows")
        page.reload()
        expect(row(page, 2).locator(".value")).to_have_text(["Bo Grant", "repair"])


def test_half_a_list_is_refused_and_one_of_two_readings_is_taken(browser, served):
    schema = record(
        colours={"type": "array", "items": {"type": "string"}, "maxItems": 1}, day={"type": "string", "format": "date"}
    )
    with opened(browser, served, schema, ["Red, on 03/04/2024"]) as (page, _):
        button(page, "Correct row 1").click()
        button(page, "Add an item to colours").click()
        page.keyboard.type('["red", "blue"\n')
        expect(page.locator("#editor-fault")).to_contain_text("colours, item 1 looks like a whole list")
        box(page, "colours, item 1").fill("red")
        box(page, "day").fill("2024-04-03")
        save(page)
        extract(page, "Done: 1 row")
        expect(page.locator("#warnings")).to_contain_text("1 cannot be learnt from")
        assert records(page)[0]["data"] == {"colours": ["red"], "day": "2024-04-03"}


def test_a_record_that_is_no_object_and_pasted_paragraphs(browser, served):
    with opened(browser, served, {"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2}, []) as (page, _):
        page.get_by_text("Paste texts").click()
        page.locator("#texts").fill("One\ntext\n\nAnother")
        page.locator("#unit").select_option("paragraph")
        expect(page.locator("#add-texts")).to_have_text("Add 2 texts")
        extract(page, "Done: 2 rows")
        correct(page, 1, **{"(record)": '["b", "a"]'})
        assert records(page)[0]["data"] == ["b", "a"]


def test_a_project_is_named_exported_deleted_and_imported(browser, served):
    with opened(browser, served) as (page, _):
        page.on("dialog", lambda dialog: dialog.accept(MARKUP))
        correct(page, 1, name="Ada", team="billing")
        button(page, "Rename").click()
        expect(page.locator("#projects")).to_have_text(MARKUP)
        with page.expect_download() as download:
            button(page, "Export").click()
        button(page, "Delete").click()
        expect(page.locator("#no-project")).to_be_visible()
        page.locator("#import-file").set_input_files(download.value.path())
        expect(page.get_by_label("Row 1 is right")).to_be_checked()


def test_what_a_browser_kept_becomes_projects(browser, served):
    stored = json.loads((Path(__file__).parent / "playground_format_1.json").read_text())
    items = [{"name": name, "value": json.dumps(value)} for name, value in stored.items()]
    state = {"origins": [{"origin": served.url, "localStorage": items}]}
    with visit(browser, f"{served.url}/#extract", storage_state=state) as page:
        expect(row(page, 2).locator(".value")).to_have_text(["Boris Grant", "repair"])
        expect(row(page, 3).locator("mark").first).to_be_visible()
        page.reload()
        expect(page.locator("#projects option")).to_have_text(["Your draft 1", "From this browser"])
        assert [each["checked"] for each in records(page)] == [True, True, False]


def test_without_a_store_the_page_says_what_it_cannot_keep(browser, tiny_model):
    settings = ServerSettings(store=False, api_key=["secret"])
    with ServerThread(tiny_model, settings) as server, visit(browser, f"{server.url}/#extract") as page:
        button(page, "New project").click()
        expect(page.locator("#project-status")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("secret")
        expect(page.locator("#not-stored")).to_contain_text("cannot keep projects")
        expect(page.locator("#project-status")).to_be_empty()


@pytest.mark.full
def test_ten_thousand_rows_outlive_a_stop_and_a_killed_server(browser, tiny_model, tmp_path):
    def waiting():
        return project.state()["counts"]["waiting"]

    (path := tmp_path / "many.csv").write_text("id,text\n" + "".join(f"{n},Message {n}\n" for n in range(1, 10_001)))
    flags = tiny_model, "--data-dir", tmp_path / "data", "--encoder", "none"
    with ServerProcess(*flags) as first, opened(browser, first, record(**TEAM), []) as (page, project):
        page.locator("#file").set_input_files(path)
        button(page, "Add 10,000 texts").click()
        expect(page.locator("#page")).to_have_text("1 to 25 of 10,000")
        extract(page, "Extracting")
        correct(page, 3, team="repair")
        eventually(lambda: waiting() < 9900)
        before = project.records()[:50]
        first.process.kill()
        first.process.wait()
        expect(page.locator("#connection")).to_contain_text("not answering")
        with ServerProcess(*flags, "--port", first.url.rpartition(":")[2]):
            page.locator("#progress", has_text="Done: 10,000 rows").wait_for(timeout=600_000)
            done = records(page)
            assert done[:50] == before and all(each["status"] == "ok" for each in done)
            extract(page, "with 1 example")
            eventually(lambda: waiting() < 9990)
            page.keyboard.press("Escape")
            expect(page.locator("#progress")).to_contain_text("Stopped")
            rows = records(page)
            assert [(each["input"]["id"], each["status"]) for each in rows] == [
                (str(n), "ok") for n in range(1, 10_001)
            ]
            page.get_by_label("Search").fill("message 9999")
            expect(page.locator("#page")).to_have_text("1 to 1 of 1")
