"""Quotes and headers that have two readings."""

import csv
import io
import random

import pytest

from ferrule import StartupError
from tests.readers.reading import read, texts


@pytest.mark.parametrize("mark", ["\t", ",", ";", "|"])
@pytest.mark.parametrize("ids", [("1", "2", "3"), ("T-9", "T-10", "T-11"), ("Ada", "Bo", "Cy")])
@pytest.mark.parametrize("tail", ["", "~x"])
def test_no_row_vanishes_behind_a_stray_quote(tmp_path, mark, ids, tail):
    cells = ['"Hi there', "Refund please", 'I want the 12"']
    lines = [f"{key}~{cell}{tail}\n" for key, cell in [("id", "text"), *zip(ids, cells, strict=True)]]
    content = "".join(lines).replace("~", mark)
    with pytest.raises(StartupError, match=r"Line 2 .* line 4.*--quoting none"):
        read(tmp_path, content)
    assert texts(tmp_path, content, quoting="none") == cells
    assert len(read(tmp_path, content, quoting="double")) == 1


@pytest.mark.parametrize("mark", ["\t", ",", ";"])
@pytest.mark.parametrize("columns", [("id", "text"), ("text", "id"), ("id", "text", "day")])
def test_prose_that_was_written_properly_is_read_back(tmp_path, mark, columns):
    words = ["Hi,\n", "Thanks, Ada", "1,250.00", '27"', '"so"', "\n\n", "\n", "one; two", "C:\\dir\\", "text", "é"]
    chance = random.Random(1)
    cells = [f"A {' '.join(chance.choices(words, k=6))}".strip() for _ in range(500)]
    writer = csv.DictWriter(file := io.StringIO(), columns, extrasaction="ignore", delimiter=mark)
    writer.writeheader()
    writer.writerows({"id": number, "text": cell, "day": "Monday"} for number, cell in enumerate(cells))
    assert texts(tmp_path, file.getvalue()) == cells


@pytest.mark.parametrize(
    "text", ['The 27" monitor.', 'Size 27"', 'Say "hi", then go', 'The 27", black', 'A "b"\nand "c"', 'C:\\dir "x"']
)
def test_backslashes_are_named_and_then_read(tmp_path, text):
    content = 'id,text\n1,"{}"\n2,"A refund."\n'.format(text.replace('"', '\\"'))
    with pytest.raises(StartupError, match=r"Line 2 .*--quoting backslash"):
        read(tmp_path, content)
    assert texts(tmp_path, content, quoting="backslash") == [text, "A refund."]


@pytest.mark.parametrize(
    "content",
    [
        "id,type,body\n1,text,Ada wants a lamp\n2,call,Bo wants a desk\n",
        "name,type,body\n\nAda,Text,A lamp\nBo,call,A desk\n",
        "name;type\nAda;call\nBo;text\nCy;mail\n",
        "name,type\n\nAda,text\n\nBo,call\n",
        "Export\n\nname,type,body\nAda,call,Hi\nBo,text,Hello\n",
        "type\ncall\ntext\nmail\n",
        "1,text,No header\n2,call,At all\n",
    ],
)
def test_a_cell_is_not_taken_for_the_header(tmp_path, content):
    with pytest.raises(StartupError, match=r"looks like.*--header-line"):
        read(tmp_path, content)


@pytest.mark.parametrize("cell", ["Items:\nlamp,2\ndesk,1", "Ada Lowe,\n12 High St,London"])
def test_a_proper_cell_with_commas_in_its_lines_is_read(tmp_path, cell):
    assert texts(tmp_path, f'id,text\n1,"{cell}"\n2,Hi\n') == [cell, "Hi"]


def test_a_title_as_wide_as_the_table(tmp_path):
    assert texts(tmp_path, "Report,March\nid,text\n1,Hi\n2,Yo\n") == ["Hi", "Yo"]


def test_backslashes_outside_quotes(tmp_path):
    content = 'id,text\n1,The 27\\" one\\, please\n'
    with pytest.raises(StartupError, match="--quoting backslash"):
        read(tmp_path, content)
    assert texts(tmp_path, content, quoting="backslash") == ['The 27" one, please']
    assert texts(tmp_path, 'id\ttext\n1\t{"a": "\\""}\n', "a.tsv") == ['{"a": "\\""}']


def test_a_stray_quote_in_the_first_column(tmp_path):
    with pytest.raises(StartupError, match="--quoting none"):
        read(tmp_path, 'text,id\n"Hi,1\nRefund,2\nThe 12",3\n')


def test_the_header_can_be_stated_and_a_cell_may_share_its_name(tmp_path):
    assert texts(tmp_path, "Who,What,When\nid,text,day\n1,a,Monday\n", header_line=2) == ["a"]
    assert texts(tmp_path, "id,text\n1,text\n2,Text\n3,b\n") == ["text", "Text", "b"]


def test_a_row_has_all_its_columns(tmp_path):
    (row,) = read(tmp_path, "id, Team ,text\n7,billing,Hi\n")
    assert row.fields == {"id": "7", "Team": "billing", "text": "Hi"}
