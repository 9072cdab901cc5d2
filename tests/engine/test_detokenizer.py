from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.engine.detokenizer import Detokenizer

LETTERS = "abé😀"


def cut_at_first_stop(text, stops, keep):
    for end in range(len(text) + 1):
        if found := [stop for stop in stops if text[:end].endswith(stop)]:
            return text[: end if keep else end - max(map(len, found))]
    return text


@settings(max_examples=500)
@given(
    st.text(LETTERS, max_size=20),
    st.lists(st.text(LETTERS, min_size=1, max_size=4), max_size=3),
    st.booleans(),
    st.sets(st.integers(1, 60)),
)
def test_the_stream_is_the_text_up_to_its_first_stop(text, stops, keep, cuts):
    detokenizer, sent, raw = Detokenizer(stops, keep, lambda _: True), "", text.encode()
    for start, end in pairwise([0, *sorted(cuts), 100]):
        if detokenizer.add(raw[start:end]):
            break
        sent += detokenizer.take(final=False)
    assert sent + detokenizer.take(final=True) == cut_at_first_stop(text, stops, keep)


def test_only_a_possible_start_of_a_stop_is_held_back():
    detokenizer = Detokenizer(["END"], False, lambda _: True)
    sent = []
    for piece in (b"the E", b"N", b"d"):
        detokenizer.add(piece)
        sent.append(detokenizer.take(final=False))
    assert sent == ["the ", "", "ENd"]


def test_a_character_that_is_never_finished_becomes_a_replacement():
    detokenizer = Detokenizer([], False, lambda _: True)
    detokenizer.add(b"a\xe2\x82")
    assert (detokenizer.take(final=False), detokenizer.take(final=True)) == ("a", "\ufffd")
