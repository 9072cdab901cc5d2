import pytest

from ferrule.engine.copies import Copier, Odds

PROMPT = (
    b'Keys: {"town": 1}. Ines van Dijk met Karl Ekberg of Lisbon, who paid 12.50 for a coffee grinder. '
    b"Write to karl@example.org by 2024-05-01. He said that the lid of it was cracked, and he was cross."
)
PARTS = b"Order\n4 boxes of screws\n12 metres of cable\n4 tins of red paint\n"


def next_text(prompt, answer, guessed=b"", habits=None):
    copier = Copier(prompt, 0, Odds({} if habits is None else habits))
    for index in range(len(answer)):
        copier.read(answer[index : index + 1])
    hunch = copier.hunch(guessed)
    return hunch and hunch.texts[0]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (b'{"name": "Ka', b"rl"),
        (b'{"name": "Karl', b" Ekberg"),
        (b'{"name": "KARL', b" Ekberg"),
        (b'{"name":"Karl Ekberg', b'",'),
        (b'{"towns": ["Rome", "Lis', b"bon"),
        (b'{"towns": ["Lisbon', b'",'),
        (b'{"item": "coffee', b" grinder"),
        (b'{"item": "coffee grinder', b'",'),
        (b'{"mail": "karl@', b"example"),
        (b'{"date": "2024-05', b"-01"),
        (b'{"town": "Lisbon", "price": ', b"12"),
        (b'{"price": 12', b".50"),
        (b'{"price": 12.50', b","),
        (b'{"quote": "the lid of it was cracked', b", and"),
        (b'{"name": "Maria', None),
        (b'{"name": "berg', None),
        (b'{"name": 1, "town', None),
        (b"Karl Ekberg", None),
        (b'{"name": "Karl"', None),
        (b'{"ok": tr', None),
    ],
)
def test_how_a_copied_value_goes_on(answer, text):
    assert next_text(PROMPT, answer) == next_text(PROMPT, b"", answer) == text


@pytest.mark.parametrize(
    ("guessed", "text"),
    [
        (b"", b"4"),
        (b"4", b'",'),
        (b'4", "unit": "', b"tins"),
        (b'4", "unit": "tins', b'",'),
    ],
)
def test_the_first_items_teach_where_the_next_one_starts_and_stops(guessed, text):
    answer = b'[{"count": "4", "unit": "boxes"}, {"count": "12", "unit": "metres"}, {"count": "'
    assert next_text(PARTS, answer, guessed) == text


def test_earlier_answers_teach_the_first_item():
    habits, opening = {}, b'[{"count": "4'
    assert next_text(PARTS, opening, habits=habits) == b" boxes"
    next_text(PARTS, b'[{"count": "4"}, {"count": "12"}, {"count": "4"}]', habits=habits)
    assert next_text(PARTS, opening, habits=habits) == b'",'
