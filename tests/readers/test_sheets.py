import datetime
import io
import zipfile

import openpyxl
import pytest

from ferrule import StartupError
from tests.readers.reading import read, texts

TABLE = [["id", "text"], [1, "One"], [2, "Two\nlines"]]


def workbook(edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def patched(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as given, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as archive:
        assert any(old in given.read(name) for name in given.namelist())
        for name in given.namelist():
            archive.writestr(name, given.read(name).replace(old, new))
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.xlsx", "download"])
@pytest.mark.parametrize(
    "content",
    [
        workbook(A=TABLE),
        workbook(A=[["Tickets"], [], TABLE[0], [], *TABLE[1:], [None, " "]]),
        workbook(A=[[None, *row] for row in TABLE]),
        workbook(A=[*TABLE[:2], [*TABLE[2], None, "a note"]]),
        workbook(lambda book: setattr(book["B"], "sheet_state", "hidden"), A=TABLE, B=[["x"]]),
        workbook(About=[["Read me"]], A=TABLE),
        patched(workbook(A=TABLE), b'ref="A1:B3"', b'ref="A1:A1"'),
        patched(workbook(A=TABLE), b"Two\n", b"Two_x000D_\n"),
    ],
    ids=["clean", "titles", "indented", "note", "hidden sheet", "cover sheet", "wrong dimensions", "escapes"],
)
def test_a_sheet_gives_what_the_clean_one_gives(tmp_path, name, content):
    rows = read(tmp_path, content, name, keep=["id"])
    assert [(row.kept["id"], row.text) for row in rows] == [("1", "One"), ("2", "Two\nlines")]


def test_one_of_several_sheets_has_to_be_named(tmp_path):
    content = workbook(March=TABLE, April=[["text"], ["Three"]])
    assert texts(tmp_path, content, "a.xlsx", sheet="april") == ["Three"]
    for sheet in (None, "May"):
        with pytest.raises(StartupError, match=r"--sheet with one of .*'March', 'April'"):
            read(tmp_path, content, "a.xlsx", sheet=sheet)


def test_values_are_read_as_they_are_shown(tmp_path):
    def set_formats(book):
        book["A"]["A2"].number_format, book["A"]["A3"].number_format = "00000", "0%"

    values = [501, 0.07, 0.1 + 0.2, True, datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4)]
    content = workbook(set_formats, A=[["text"], *([value] for value in values)])
    assert texts(tmp_path, content, "a.xlsx") == ["00501", "7%", "0.3", "TRUE", "2024-01-02", "2024-01-02 03:04:00"]


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (21390501, "00000-0000", "02139-0501"),
        (0.31, "0.0%;[Red]-0.0%", "31.0%"),
        (1234.5, "#,##0.00\\ [$CHF-807]", "1,234.50 CHF"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* (#,##0.00);_("$"* "-"??_);_(@_)', "$ (1,234.50)"),
        (2.675, "0.00", "2.68"),
        (-5, "0;[Red]0", "-5"),
        (5, ";;;", "5"),
        (1.5, "# ?/?", "1.5"),
        (5, "[[x", "5"),
    ],
)
def test_a_number_has_its_format_unless_that_would_hide_it(tmp_path, value, code, shown):
    content = workbook(lambda book: setattr(book["A"]["A2"], "number_format", code), A=[["text"], [value]])
    assert texts(tmp_path, content, "a.xlsx") == [shown]


def test_a_merged_cell_is_in_each_row_that_it_covers_and_an_error_is_no_text(tmp_path):
    rows = [["text", "who"], ["a", "Ada"], ["b"], ["c"], ["#N/A", "Bo"]]
    *good, bad = read(tmp_path, workbook(lambda book: book["A"].merge_cells("B2:B3"), A=rows), "a.xlsx", keep=["who"])
    assert [row.kept["who"] for row in good] == ["Ada", "Ada", ""] and "#N/A" in bad.fault


def test_a_formula_gives_its_saved_result_or_fails_its_row(tmp_path):
    content = workbook(A=[["text"], ["=1+1"], ["=2+2"], ["Plain"]])
    saved, unsaved, plain = read(tmp_path, patched(content, b"1+1</f><v", b"1+1</f><v>2</v><v"), "a.xlsx")
    assert (saved.text, plain.text) == ("2", "Plain") and "no saved result" in unsaved.fault


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (lambda: workbook(A=TABLE)[:-30], "damaged"),
        (lambda: b"id,text\n1,a\n", "no .xlsx workbook"),
        (lambda: patched(workbook(A=TABLE), b"</sheetData>", b"<"), "damaged"),
        (lambda: patched(workbook(A=TABLE), b'<row r="3"', b'<row r="999999999"'), "more rows"),
        (lambda: patched(workbook(A=TABLE), b"One", b"x" * (65 << 20)), "200 times its size"),
        (lambda: workbook(A=[["id", "type", "body"], [1, "text", "Hi"], [2, "call", "Ho"]]), "looks like the header"),
        (lambda: workbook(), "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, named):
    with pytest.raises(StartupError, match=named):
        read(tmp_path, content(), "a.xlsx")
