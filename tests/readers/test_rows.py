"""Files as people save them."""

import gzip

import pytest

from ferrule import StartupError
from tests.readers.reading import read

TEXTS = ["Zoë paid €5, twice; sadly", 'She said "no"\nand left', "Third"]
CLEAN = 'id,Text\n1,"Zoë paid €5, twice; sadly"\n2,"She said ""no""\nand left"\n3,Third\n'


def delimited(mark):
    return (
        CLEAN.replace("id,", f"id{mark}").replace("1,", f"1{mark}").replace("2,", f"2{mark}").replace("3,", f"3{mark}")
    )


VARIANTS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "joined gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "stated separator": "sep=|\n" + delimited("|"),
    "spaces": delimited(", "),
    "title": "Tickets, as of March\n\n" + CLEAN,
    "title like the column": "Text,\n" + CLEAN,
    "title over semicolons": "Export of text, all;;\n;;\n" + delimited(";"),
    "empty rows": CLEAN.replace("\n2,", "\n\n,\n  \n2,") + "\n,\n\n",
    "case": CLEAN.replace("id,Text", " ID , TEXT "),
    "empty last column": CLEAN.replace("Text\n", "Text,\n").replace("Third", "Third,"),
    "no last newline": CLEAN[:-1],
    "fenced": f"```csv\n{CLEAN}```\n",
    "ctrl-z": CLEAN + "\x1a",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_what_the_clean_file_gives(tmp_path, name):
    rows = read(tmp_path, VARIANTS[name], keep=["id"])
    assert [(row.kept["id"], row.text, row.fault) for row in rows] == [
        (str(n), text, None) for n, text in enumerate(TEXTS, 1)
    ]


@pytest.mark.parametrize(
    ("name", "content", "columns", "texts"),
    [
        ("one.csv", "text\nOne, two\nThree\nFour, five\n", [], ["One, two", "Three", "Four, five"]),
        ("one.csv", 'Notes\ntext\n"One, two"\nThree\n', [], ["One, two", "Three"]),
        ("a.tsv", 'id\ttext\n1\t"Hi" she said\n2\t5" nails\n', [], ['"Hi" she said', '5" nails']),
        ("a.csv", "Full Name,Body\nAda,Hi\n", ["full_name", "body"], ["full_name: Ada\nbody: Hi"]),
        ("a.jsonl", '{"Text": "a", "n": NaN}\r\n\n{"text": 5}\n"c"\n', [], ["a", "5", "c"]),
        ("a.jsonl", '{"body": "a\u2028b"}\n', [], ["a\u2028b"]),
        ("data", '{"text": "a"}\n', [], ["a"]),
        ("a.txt", "\ufeffOne, two\r\n\r\n Three \r\n", [], ["One, two", "Three"]),
    ],
)
def test_other_shapes(tmp_path, name, content, columns, texts):
    assert [row.text for row in read(tmp_path, content, name, columns=columns)] == texts


@pytest.mark.parametrize(
    ("name", "bad", "named"),
    [
        ("a.csv", b'2,"never closed', "quotes"),
        ("a.csv", b"2,one, two", "3 cells"),
        ("a.csv", b"2,", "nothing in text"),
        ("a.csv", b"id,text", "repeats the header"),
        ("a.csv", b"2,\xff", "not utf-8"),
        ("a.csv", b"2," + b"x" * 1_100_000, "longer"),
        ("a.jsonl", b'{"text": "cut', "not JSON"),
        ("a.jsonl", b'{"text": null}', "nothing in text"),
        ("a.jsonl", b"5", "no object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_is_named_by_its_line_and_the_rest_go_on(tmp_path, name, bad, named):
    before, after = (
        ("id,text\n1,é\n", '\n3,"è"\n4,d\n')
        if name == "a.csv"
        else ('\n{"text": "é"}\n', '\n{"text": "è"}\n{"text": "d"}')
    )
    first, second, *rest = read(tmp_path, before.encode() + bad + after.encode(), name)
    assert (
        [row.text for row in (first, *rest)] == ["é", "è", "d"] and second.place == "line 3" and named in second.fault
    )


@pytest.mark.parametrize(
    ("name", "content", "options", "named"),
    [
        ("a.csv", "Title\nid;body\n1;a\n2;b\n", {}, r"--column with one of \['id', 'body'\]"),
        ("a.csv", CLEAN, {"columns": ["body"]}, "no column 'body'"),
        ("a.csv", "text,Text\na,b\n", {}, "two columns"),
        ("a.csv", "", {}, "no rows"),
        ("a.csv", b"PK\x03\x04....", {}, "workbook"),
        ("a.csv", CLEAN, {"encoding": "klingon"}, "--encoding"),
        ("a.csv", CLEAN, {"keep": ["nope"]}, r"no column 'nope'; give --keep with one of \['id', 'Text'\]\.$"),
        ("a.jsonl", '{"text": "a"}', {"keep": ["nope"]}, "no column 'nope'; give --keep"),
        ("a.csv", CLEAN, {"sheet": "One"}, "--sheet is for xlsx"),
        ("a.jsonl", '{"id": 1, "body": "a"}', {}, "--column"),
        ("a.txt", "a", {"encoding": "rot13"}, "--encoding"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, options, named):
    with pytest.raises(StartupError, match=named):
        read(tmp_path, content, name, **options)
