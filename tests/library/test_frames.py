"""One fitted extractor with a precision, on lists, frames and Ray."""

import json
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ferrule
from ferrule import Extractor, Failure, Refusal
from ferrule.cli import main
from ferrule.core.settings import ENGLISH_ENCODER
from tests.bookings import SCHEMA, bookings, write_lines
from tests.support import ServerProcess

pytestmark = pytest.mark.full

ROWS = bookings(120, seed=1)
TEXTS = [row["text"] for row in ROWS]
KINDS = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.fixture(scope="module")
def extractor(tiny_model):
    table = pl.DataFrame([{"body": row["text"], **row["data"]} for row in bookings(600)])
    with Extractor(SCHEMA, model=str(tiny_model), precision=0.97) as fitted:
        yield fitted.fit(table, column="body")


@pytest.fixture(scope="module")
def folder(extractor, tmp_path_factory):
    extractor.save(saved := tmp_path_factory.mktemp("rooms"))
    return saved


@pytest.fixture(scope="module")
def found(extractor):
    return extractor.extract(TEXTS, details=True, use_tqdm=False)


def test_a_record_that_needs_review_never_passes_for_an_accepted_one(extractor, found):
    assert extractor.bound.checked == 300 and 0 < sum(each.review for each in found) < len(found) / 2
    for detailed, plain in zip(found, extractor.extract(TEXTS, use_tqdm=False), strict=True):
        assert detailed.review == (round(detailed.confidence, 6) < extractor.bound.threshold)
        assert isinstance(plain, Failure) == detailed.review
        assert detailed.value == (json.loads(plain.answer) if detailed.review else plain)


def test_a_folder_keeps_its_bound_and_gives_others(extractor, folder, found):
    with Extractor.load(folder) as loaded:
        assert loaded.bound == extractor.bound
    with Extractor.load(folder, precision=0.999) as strict, pytest.warns(match="more labels"):
        assert not any(strict.extract(TEXTS[:3], use_tqdm=False))
    with ServerProcess("--tuned", folder) as server:
        records = server.http.post("/v1/extract", json={"texts": TEXTS}).json()["records"]
    assert [each["review"] for each in records] == [each.review for each in found]


def test_eval_bounds_only_rows_that_were_not_taught(extractor, folder, tmp_path, capfd):
    with pytest.warns(match="stand among the examples"):
        bound = extractor.evaluate(ROWS + bookings(600), precision=0.9, use_tqdm=False).bound
    assert bound["checked"] == len(ROWS) + 300 and bound["threshold"] is not None
    assert (
        main(["eval", "--tuned", str(folder), write_lines(tmp_path / "a.jsonl", ROWS[:20]), "--precision", ".95"]) == 0
    )
    assert "needs at least 49 more labels" in capfd.readouterr().out


def test_tune_keeps_a_bound_from_rows_that_it_did_not_learn(tiny_model, tmp_path):
    options = {"model": str(tiny_model), "encoder": ENGLISH_ENCODER, "minutes": 0.5, "verbose": False}
    report = ferrule.tune(SCHEMA, bookings(300), tmp_path, precision=0.85, **options)
    assert (report["examples"], report["bound"]["checked"]) == (150, 150)
    with Extractor.load(tmp_path) as loaded:
        assert vars(loaded.bound) == report["bound"] and loaded.bound.threshold is not None


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_comes_back_in_its_kind_and_order(extractor, found, kind):
    given = kind({"body": [None, *TEXTS], "id": list(range(len(TEXTS) + 1))})
    if kind is pd.DataFrame:
        given.index = [7] * len(given)
    result = extractor.extract(given, column="body", use_tqdm=False)
    assert type(result) is type(given) and len(given.columns) == 2
    empty, *rows = (pa.Table.from_pandas(result) if kind is pd.DataFrame else pa.table(result)).to_pylist()
    assert (empty["ferrule_error"], empty["ferrule_review"], empty["wish"]) == ("the text is empty", True, None)
    assert [
        (row["body"], {name: row[name] for name in SCHEMA["properties"]}, row["ferrule_review"]) for row in rows
    ] == [(each.text, each.value, each.review) for each in found]


@pytest.mark.parametrize("kind", KINDS)
def test_no_column_is_replaced_and_an_empty_frame_stays_one(extractor, kind):
    given = kind({"text": TEXTS[:2], "city": ["a", "b"]})
    with pytest.raises(Refusal, match=r"prefix.*'city' would be replaced"):
        extractor.extract(given)
    assert extractor.extract(given[:0], prefix="found_").shape == (0, 8)
    with pytest.raises(Refusal, match=r"column.*'text', 'city'"):
        extractor.extract(given, column="body")


def test_a_lazy_frame_is_refused(extractor):
    with pytest.raises(Refusal, match="collect it"):
        extractor.extract(pl.LazyFrame({"text": ["a"]}))


def test_a_pickled_extractor_is_loaded_once_in_a_process(extractor, found):
    first, second = (pickle.loads(pickle.dumps(extractor)) for _ in range(2))
    assert first.extract.__self__ is second.extract.__self__
    assert first({"text": TEXTS})["city"].to_pylist() == [each.value["city"] for each in found]
    first.close()
