"""A model that takes images sees a document's pages, and still quotes its text."""

import json

import pytest
from reportlab.pdfgen.canvas import Canvas

from ferrule import Extractor, StartupError
from ferrule.runners.torch.towers import Tower
from tests.families.test_images import qwen, save
from tests.support import ServerThread, record, run_cli

pytestmark = pytest.mark.full

SCHEMA = record(word={"type": "string", "x-quote": True, "maxLength": 12})
WORDS = ["Harbour", "Lantern", "Anchor"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("qwen"), qwen)
    return folder


@pytest.fixture
def pdf(tmp_path):
    canvas = Canvas(str(tmp_path / "three.pdf"))
    for word in WORDS:
        canvas.setFontSize(90)
        canvas.drawString(72, 600, word)
        canvas.showPage()
    canvas.save()
    return tmp_path / "three.pdf"


@pytest.fixture
def seen(monkeypatch):
    tiles, encode = [], Tower._encode
    monkeypatch.setattr(Tower, "_encode", lambda *tile: tiles.append(1) or encode(*tile))
    return tiles


def test_from_python_and_in_an_evaluation(model, pdf, seen):
    with Extractor(SCHEMA, model=model, encoder=None, show_pages=2, mm_processor_cache_gb=0) as extractor:
        found, plain = extractor.extract([pdf, "No pages"], details=True, use_tqdm=False)
        assert len(seen) == 2 and plain.value["word"] in "No pages"
        assert found.value["word"] in found.text and found.fields["word"].boxes
        scores = extractor.evaluate([{"document": pdf, "data": found.value}], use_tqdm=False)
        assert len(seen) == 4 and scores.f1 == 1


def test_over_http_and_by_the_command(model, pdf, seen):
    with ServerThread(model, show_pages=1) as server:
        reply = server.http.post("/v1/extract", files={"file": pdf.read_bytes()}, data={"schema": json.dumps(SCHEMA)})
        assert reply.json()["records"][0]["data"]["word"] in "\n\n".join(WORDS) and len(seen) == 1
        done = run_cli("extract", "--schema", json.dumps(SCHEMA), pdf, "--url", server.url, "--show-pages", "2")
        assert json.loads(done.stdout)["status"] == "ok" and len(seen) == 2  # the first page was cached


def test_it_is_refused_without_images_or_with_a_precision(tiny_model, model, pdf):
    done = run_cli("extract", "--schema", json.dumps(SCHEMA), pdf, "--model", tiny_model, "--show-pages", "1")
    assert done.returncode == 1 and "takes images" in done.stderr
    with (
        Extractor(SCHEMA, model=model, encoder=None, show_pages=1, precision=0.9) as extractor,
        pytest.raises(StartupError, match="checked on texts alone"),
    ):
        extractor.extract(pdf)
