"""The playground's view that generates, and what its views share."""

import json
import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from ferrule.core.settings import ServerSettings
from tests.server.browsing import chromium, keep_picture, needs_chromium, visit
from tests.support import ServerProcess, ServerThread, edit_json, eventually, record

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def run(page, outcome="Done"):
    page.get_by_label("Prompt").press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text(outcome)
    expect(page.locator("#run")).to_be_enabled()
    return page.locator("#answer").text_content()


def test_each_example_runs_and_tokens_tell_their_story(browser, server):
    with visit(browser, server.url, viewport={"width": 1180, "height": 720}) as page:
        expect(page.locator("#verdict")).to_contain_text("Accepted")
        assert json.loads(run(page))["nights"] == 3
        assert page.locator("#answer .forced").count() > 5 and page.locator("#answer .sampled").count() > 2
        expect(page.locator("#speed")).to_contain_text("a second")
        page.locator("#answer .sampled").nth(3).hover()
        expect(page.locator("#token")).to_have_text(re.compile(r"sampled, probability [\d.]+%"))
        keep_picture(page, "playground")
        page.locator("#answer").press("Home")
        expect(page.locator("#token")).to_contain_text("forced")
        for name in page.locator("#example option").all_text_contents()[1:]:
            page.locator("#example").select_option(name)
            assert run(page)
        page.get_by_label("Prompt").fill("Say it again and again: " + "the tide comes in, the tide goes out, " * 6)
        page.get_by_label("JSON schema", exact=True).fill('{"type": "string", "x-quote": true, "minLength": 150}')
        run(page)
        assert page.locator("#answer .drafted").count()


def test_closing_dark_and_narrow(browser):
    looks = {"color_scheme": "dark", "viewport": {"width": 360, "height": 700}}
    with ServerThread(on_length="close") as server, visit(browser, server.url, **looks) as page:
        page.get_by_label("Max tokens").fill("38")
        assert len(json.loads(run(page, "cut or made up"))) == 5 and page.locator("#answer .closing").count()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        expect(page.locator("body")).to_have_css("background-color", "rgb(23, 23, 21)")
        keep_picture(page, "narrow")


def test_the_live_check_and_model_text_that_looks_like_html(browser, server):
    with visit(browser, server.url) as page:
        for schema, verdict in (
            ("{", "not JSON"),
            ('{"type": "thing"}', "thing"),
            ('{"contains": {"const": 1}}', "Narrowed"),
            ('{"type": "string", "maxlength": 3}', re.compile('^Warning.*write "maxLength"', re.S)),
            ('{"type": "object", "requried": []}', re.compile('^Warning.*write "required"', re.S)),
        ):
            page.get_by_label("JSON schema", exact=True).fill(schema)
            expect(page.locator("#verdict")).to_contain_text(verdict)
        markup = "<img src=x onerror=alert(1)><b>漢字😀</b>"
        page.get_by_label("JSON schema", exact=True).fill(json.dumps({"const": markup}))
        assert json.loads(run(page)) == markup and not page.locator("#answer :not(span)").count()


def test_stop_by_keyboard_alone(browser, server):
    with visit(browser, server.url) as page:
        page.get_by_label("JSON schema", exact=True).fill('{"type": "string", "minLength": 5000}')
        page.get_by_label("Max tokens").fill("7000")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#stop")).to_be_focused()
        eventually(lambda: page.locator("#answer span").count())
        page.keyboard.press("Escape")
        expect(page.locator("#outcome")).to_contain_text("Stopped")
        server.wait_until_idle()


def test_work_outlives_a_reload_and_an_example_until_it_is_erased(browser, server):
    with visit(browser, server.url) as page:
        prompt, schema = page.get_by_label("Prompt"), page.get_by_label("JSON schema", exact=True)
        prompt.fill("Mine 😀")
        schema.fill('{"half')
        page.reload()
        expect(prompt).to_have_value("Mine 😀")
        page.locator("#example").select_option("Free text")
        prompt.fill("Another of mine")
        page.reload()
        page.locator("#example").select_option("Your draft 1")
        assert (prompt.input_value(), schema.input_value()) == ("Mine 😀", '{"half')
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Erase them").click()
        expect(page.locator("#example")).to_have_value("Hotel booking")
        assert page.evaluate("() => localStorage.length + sessionStorage.length") == 0


def test_a_warning_outlives_a_copy_and_an_answer_does_not_outlive_its_example(browser, server):
    with visit(browser, server.url) as page:
        page.locator("#example").select_option("Free text")
        page.get_by_label("Max tokens").fill("2")
        run(page, "Tokens ran out")
        page.get_by_role("button", name="Copy as curl").click()
        expect(page.locator("#copied")).to_have_text("Copied.")
        expect(page.locator("#outcome")).to_contain_text("Tokens ran out")
        page.locator("#example").select_option("A list")
        for each in ("#answer", "#outcome", "#copied"):
            expect(page.locator(each)).to_be_empty()


def test_options_are_kept_and_erasing_reaches_every_tab(browser, server):
    with visit(browser, server.url) as page:
        page.get_by_label("Temperature").fill("0.7")
        page.get_by_label("Prompt").fill("A secret")
        page.reload()
        expect(page.get_by_label("Temperature")).to_have_value("0.7")
        (other := page.context.new_page()).goto(server.url)
        other.on("dialog", lambda dialog: dialog.accept())
        other.get_by_role("button", name="Erase them").click()
        expect(page.get_by_label("Temperature")).to_have_value("0")
        page.get_by_label("Prompt").fill("Something else")
        assert "secret" not in page.evaluate("() => JSON.stringify([localStorage, sessionStorage])")


@pytest.mark.full
def test_a_server_that_dies_during_an_answer_and_returns(browser, editable_model):
    edit_json(editable_model / "config.json", max_position_embeddings=32768)
    endless = {"type": "array", "items": {"type": "string", "minLength": 2000}, "minItems": 25}
    with ServerProcess(editable_model) as first, visit(browser, first.url) as page:
        page.get_by_label("JSON schema", exact=True).fill(json.dumps(endless))
        page.get_by_label("Max tokens").fill("32000")
        page.locator("#run").click()
        expect(page.locator("#answer span").first).to_be_visible()
        first.process.kill()
        expect(page.locator("#outcome")).to_have_text("The server stopped, so this answer is not whole.")
        with ServerProcess(editable_model, "--port", first.url.rpartition(":")[2]):
            expect(page.locator("#outcome")).to_contain_text("The server is back")
            expect(page.locator("#connection")).to_be_empty()


def test_two_tabs_keep_each_others_drafts(browser, server):
    def open_tab():
        (tab := first.context.new_page()).goto(server.url)
        return tab

    def prompts_in(tab):
        for name in tab.locator("#example option", has_text="Your draft").all_text_contents():
            tab.locator("#example").select_option(name)
            yield tab.get_by_label("Prompt").input_value()

    with visit(browser, server.url) as first:
        second = open_tab()
        first.get_by_label("Prompt").fill("One")
        second.get_by_label("Prompt").fill("Two")
        third = open_tab()  # which shows the second's draft
        second.get_by_label("Prompt").fill("Two, changed")
        third.get_by_label("Prompt").fill("Three")
        first.locator("#example").select_option("Free text")
        assert sorted(prompts_in(open_tab())) == ["One", "Three", "Two, changed"]


@pytest.mark.full
def test_an_api_key_and_copies_that_run(browser, tiny_model):
    with ServerThread(tiny_model, ServerSettings(api_key=["secret"])) as server, visit(browser, server.url) as page:
        expect(page.locator("#connection")).to_contain_text("needs its API key")
        for wrong in ("guess", "秘密"):
            page.get_by_label("API key").fill(wrong)
            expect(page.locator("#connection")).to_contain_text("key is wrong")
            run(page, "key is wrong")
        for path in ("/v1/extract", "/playground/projects"):
            assert server.http.post(path, json={}).status_code == 401
        page.get_by_label("API key").fill("secret")
        expect(page.locator("#connection")).to_be_empty()
        expect(page.locator("#outcome")).to_be_empty()
        assert "secret" not in page.evaluate("() => JSON.stringify([localStorage, sessionStorage])")
        expect(page.locator("#verdict")).to_contain_text("Accepted")
        awkward = 'It\'s "$HOME" `x` \\ é"'
        page.get_by_label("Prompt").fill(f"{awkward}\nmore")
        page.get_by_label("JSON schema", exact=True).fill(
            json.dumps(record(a={"const": awkward}, b={"const": 2**60 + 1}, c={"x-quote": True, "const": awkward}))
        )
        answer = run(page)
        assert json.loads(answer) == {"a": awkward, "b": 2**60 + 1, "c": awkward}
        for name, program in (("curl", "sh"), ("Python", sys.executable)):
            page.get_by_role("button", name=f"Copy as {name}").click()
            expect(page.locator("#copied")).to_have_text("Copied.")
            code = page.evaluate("() => navigator.clipboard.readText()")
            done = subprocess.run(
                [program, "-c", code], capture_output=True, text=True, env=os.environ | {"FERRULE_API_KEY": "secret"}
            )
            printed = (
                json.loads(done.stdout)["choices"][0]["message"]["content"] if name == "curl" else done.stdout.strip()
            )
            assert printed == answer and "secret" not in code
