"""A program that follows the docs of the last release keeps working. tests/isolated/check_docs.py runs their own."""

import json
from pathlib import Path

import pytest

from tests.surface import shown

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize(("kind", "now"), [("flags", shown.flags), ("routes", shown.served), ("names", shown.names)])
def test_what_they_mention_is_still_there(kind, now):
    assert len(RELEASED[kind]) > 50 and set(RELEASED[kind]) - now() == set()
