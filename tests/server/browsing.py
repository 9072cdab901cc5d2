"""Headless Chromium, for the playground. FERRULE_SCREENSHOTS names a folder to keep pictures in."""

import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import CHROMIUM

needs_chromium = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@contextmanager
def visit(browser, url, **options):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options) as context:
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
        assert not faults and all(each.removeprefix("blob:").startswith(url.partition("/#")[0]) for each in asked)


def keep_picture(page, name, whole=True):
    if folder := os.environ.get("FERRULE_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=whole)
