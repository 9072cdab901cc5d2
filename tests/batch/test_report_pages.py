"""Both reports in headless Chromium."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from ferrule.cli import main
from tests.documents import pdf
from tests.scripted_answers import SCHEMA, script, trip
from tests.support import CHROMIUM

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")

MARKUP = '👩‍👩‍👧 </script><!--<img src="http://127.0.0.1/x" onerror="alert(1)"> &amp; Oslo {{ 1 }} today'


@pytest.mark.full
def test_spans_are_in_place_and_text_stays_text(extract, echo):
    answers = {f"Day {n} in Rome": (trip("Rome"), 0.5 + n / 1000) for n in range(120)}
    answers[MARKUP] = (trip("Oslo", "today"), 0.1)
    echo.script, labels = script(answers), {MARKUP: trip("Oslo")}
    Path("schema.json").write_text(json.dumps(SCHEMA))
    rows = [{"text": text, "data": labels.get(text, data)} for text, (data, _) in answers.items()]
    Path("<b>.jsonl").write_text("\n".join(map(json.dumps, rows)))
    extract("<b>.jsonl", "--review-below", "0.502", "--report", "records.html")
    assert main(["eval", "<b>.jsonl", "--schema", "schema.json", "--url", echo.url, "--report", "scores.html"]) == 0

    with sync_playwright() as playwright:
        page, faults, asked = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        cards = page.locator("article")

        page.goto(records := Path("records.html").resolve().as_uri())
        assert page.locator("h1").text_content() == "Records from <b>.jsonl" and cards.count() == 100
        assert cards.first.locator(".text").text_content() == MARKUP
        assert cards.first.locator("mark").all_text_contents() == ["Oslo", "today"]
        page.get_by_role("button", name="Next", exact=True).click()
        expect(page.get_by_role("status")).to_have_text("101 to 121 of 121")
        page.get_by_role("button", name="Previous").click()
        page.set_viewport_size({"width": 360, "height": 700})
        page.keyboard.press("End")
        expect(onward := page.get_by_role("button", name="Show the next records")).to_be_in_viewport()
        onward.click()
        expect(cards).to_have_count(21)
        page.get_by_label("Show").select_option("to review")
        expect(cards.locator("h3")).to_have_text(["Row 121", "Row 1", "Row 2"])
        page.get_by_label("Search").fill("day 1 IN")
        expect(cards.locator("h3")).to_have_text(["Row 2"])

        page.goto(scores := Path("scores.html").resolve().as_uri())
        assert (
            page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 3
            and cards.count() == 1
        )
        assert cards.locator("mark").all_text_contents() == ["Oslo", "today", "Oslo"]
        assert cards.locator(".value .wrong").all_text_contents() == ["today"]
        assert not faults and asked == [records, scores]


@pytest.mark.full
def test_a_value_is_drawn_on_its_page_even_after_a_resume(extract, echo):
    echo.script = script({"Cover\n\nOff to Oslo": (trip("Oslo"), 0.9)})
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("a.pdf").write_bytes(pdf(["Cover"], ["Off to Oslo"]))
    for flags in (["--details"], ["--report", "records.html"]):
        assert extract("a.pdf", "-o", "out.csv", *flags)[0] == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(Path("records.html").resolve().as_uri())
        sheet, box = page.get_by_alt_text("Page 2").bounding_box(), page.get_by_title("city").first.bounding_box()
    place = (box["x"] - sheet["x"]) / sheet["width"], (box["y"] - sheet["y"]) / sheet["height"]
    assert place == pytest.approx((82 / 600, 40 / 400), abs=0.01) and len(echo.asked) == 2  # one tries the server
