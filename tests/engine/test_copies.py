import pytest

from ferrule.engine.copies import open_value, rest_of_copy

PROMPT = (
    b'Keys: {"town": 1}. Ines van Dijk met Karl Ekberg of Lisbon, who paid 12.50 for a coffee grinder. '
    b"Write to karl@example.org by 2024-05-01. He said that the lid of it was cracked, and he was cross."
)


@pytest.mark.parametrize(
    ("answer", "rest"),
    [
        (b'{"name": "K', b"arl"),
        (b'{"name": "Karl', b" Ekberg"),
        (b'{"name":"Karl Ekberg', b""),
        (b'{"towns": ["Rome", "Lis', b"bon"),
        (b'{"towns": ["Lisbon', b""),
        (b'{"item": "coffee', b" grinder"),
        (b'{"item": "coffee grinder', b""),
        (b'{"mail": "karl', b"@example"),
        (b'{"date": "2024-05', b"-01"),
        (b'{"price": 12', b".50"),
        (b'{"price": 12.50', b""),
        (b'{"quote": "the lid of it was cracked', None),
        (b'{"name": "Maria', None),
        (b'{"name": "berg', None),
        (b'{"name": 1, "town', None),
    ],
)
def test_how_a_copied_value_goes_on(answer, rest):
    assert rest_of_copy(open_value(answer), PROMPT) == rest


@pytest.mark.parametrize("answer", [b"Karl Ekberg", b'{"name": "Karl"', b'{"name": "' + b"a" * 200, b'{"ok": tr'])
def test_no_value_is_open(answer):
    assert open_value(answer) is None
