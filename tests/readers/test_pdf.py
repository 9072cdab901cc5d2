import io

import pypdfium2
import pytest
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption

from ferrule.readers.documents import reading
from ferrule.readers.documents.content import Unreadable
from tests.documents import HEIGHT, TEXT_LINES, WIDTH, draw_invoice, drawn, pasted, pdf, read, written

LEFT = [
    "The goods will be sent to our northern",
    "depot by road, and the buyer, Harbour",
    "Tools Ltd, will unload them there on",
    "the same day, or else pay for storage.",
]
RIGHT = [
    "Any claim has to be made in writing",
    "within ten days of their arrival there,",
    "and it must name the order, the day,",
    "and the fault that was found in them.",
]


def edges_of(content, words):
    start = content.text.index(words)
    return [(box.page, pytest.approx(box.edges, abs=0.02)) for box in content.boxes(start, start + len(words))]


def test_a_table_is_read_by_rows_with_its_cells_apart():
    assert read(drawn(draw_invoice)).text.split("\n") == TEXT_LINES


def test_pages_are_joined_and_counted():
    content = read(pdf(["Zoë paid €5", "for a lamp"], [], ["Thanks"]))
    assert content.text == "Zoë paid €5\nfor a lamp\n\nThanks"
    assert edges_of(content, "Thanks") == [(3, (50 / WIDTH, 40 / HEIGHT, 90 / WIDTH, 52 / HEIGHT))]
    assert len(edges_of(content, "€5\nfor")) == 2 and content.certainty(0, 10) == 1


@pytest.mark.parametrize(("degrees", "corner"), [(90, (0.87, 0.083)), (180, (0.85, 0.87)), (270, (0.1, 0.85))])
def test_a_turned_page_is_read_alike_and_its_boxes_turn(degrees, corner):
    document = pypdfium2.PdfDocument(drawn(draw_invoice, written(["Thanks"])))
    for page in document:
        page.set_rotation(degrees)
    document.save(file := io.BytesIO())
    content = read(file.getvalue())
    assert content.text == "\n".join(TEXT_LINES) + "\n\nThanks"
    assert content.boxes(len(content.text) - 6, len(content.text))[0].edges[:2] == pytest.approx(corner, abs=0.02)


def test_columns_of_prose_are_read_in_turn_and_their_lines_joined():
    def draw(canvas):
        written(["The terms on which we sell our goods, as they stand from the first day of this year"], top=380)(
            canvas
        )
        for number, pair in enumerate(zip(LEFT, RIGHT, strict=True)):
            for left, line in zip((50, 290), pair, strict=True):
                canvas.drawString(left, 350 - 14 * number, line)

    _, left, right = read(drawn(draw)).text.split("\n\n")
    assert (left, right) == (" ".join(LEFT), " ".join(RIGHT))


def test_a_table_of_long_cells_is_no_prose():
    labels, values = ([line.capitalize() for line in lines] for lines in (LEFT, RIGHT))
    text = read(drawn(lambda canvas: [written(labels)(canvas), written(values, 320)(canvas)])).text
    assert text.split("\n") == [f"{label}\t{value}" for label, value in zip(labels, values, strict=True)]


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        (["Go to Wolver-", "hampton. Wolverhampton is near."], "Go to Wolverhampton. Wolverhampton is near."),
        (["It is a well-", "known lamp"], "It is a well-known lamp"),
        (["Order PO-", "4471 or PO4471"], "Order PO-4471 or PO4471"),
        (["We re-", "cover, recover and re-cover"], "We re-cover, recover and re-cover"),
        (["Refund 45.00-", "12 lamps"], "Refund 45.00-\n12 lamps"),
    ],
)
def test_a_hyphen_at_a_lines_end_goes_only_where_that_is_sure(lines, text):
    content = read(pdf(lines, ["End"]))
    assert content.text == f"{text}\n\nEnd" and content.words[-1]["start"] == len(text) + 2


@pytest.mark.parametrize(
    ("before", "mark", "after", "text"),
    [("$480", "2", " a year", "$480 ² a year"), ("1", "st", " May", "1st May"), ("", "1", "20 days", "1 20 days")],
)
def test_a_raised_mark_is_no_digit_of_a_number(before, mark, after, text):
    def draw(canvas):
        line = canvas.beginText(50, 350)
        for words, size, rise in ((before, 12, 0), (mark, 7, 4), (after, 12, 0)):
            line.setFont("Helvetica", size)
            line.setRise(rise)
            line.textOut(words)
        canvas.drawText(line)

    assert read(drawn(draw)).text == text


def test_a_forms_entries_stand_beside_their_labels():
    def draw(canvas):
        form, place = canvas.acroForm, {"x": 200, "width": 150, "height": 16}
        for number, label in enumerate(["Name", "Team", "Urgent", "PIN"]):
            canvas.drawString(50, 350 - 20 * number, label)
        form.textfield("Mira Okonjo", y=346, **place)
        form.choice("b", options=[("Sales", "a"), ("Billing", "b")], y=326, **place)
        form.checkbox(checked=True, x=200, y=306, size=14)
        form.textfield("1234", y=286, fieldFlags="password", **place)

    assert read(drawn(draw)).text == "Name\tMira Okonjo\nTeam\tBilling\nUrgent\t☒\nPIN"


def test_writing_in_the_margin_comes_last_and_that_off_the_page_not_at_all():
    def draw(canvas):
        written(["First line", "Second line"])(canvas)
        canvas.drawString(700, 350, "Cut off")
        canvas.rotate(90)
        canvas.drawString(320, -20, "Copy 2")

    assert read(drawn(draw)).text == "First line\nSecond line\n\nCopy 2"


def test_one_that_opens_without_a_password_is_read():
    assert read(pdf(["Hi"], encrypt=StandardEncryption("", "owner"))).text == "Hi"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(pdf(["Secret"], encrypt="password"), "encrypted"), (pdf(["Cut"])[:300], "damaged"), (pdf([]), "no text")],
    ids=["encrypted", "cut", "blank"],
)
def test_what_cannot_be_read_is_named(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content, "a.pdf")


def test_without_ocr_a_scanned_page_fails_even_under_a_long_stamp(monkeypatch):
    monkeypatch.setattr(reading, "can_recognise", lambda: False)
    grey, stamp = Image.new("L", (8, 8), 200), written(["Scanned on 13 May 2026 by the office's scanner, page 2 of 2"])
    for page in (pasted(grey), pasted(grey, stamp)):
        with pytest.raises(Unreadable, match=r"scanned on page 2.*\[documents\]"):
            read(drawn(written(["One"]), page))
    assert read(drawn(pasted(grey, written(LEFT + RIGHT)))).warnings == []
