"""The whole loop on a small encoder: tune, extract, serve."""

import json
import random
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import transformers

import ferrule
from ferrule import LLM, Extractor, Failure, StartupError
from ferrule.core.settings import ENGLISH_ENCODER
from ferrule.library.tuning import encoder_training
from ferrule.library.tuning.recipes import recipe_for
from tests.server.projects.harness import Project
from tests.support import ServerProcess, record, run_cli

pytestmark = pytest.mark.full

FIXTURE = Path(__file__).parent / "tuned_format_3"
QUOTE = {"type": "string", "x-quote": True}
LINE = record(count={"type": "number", "x-parse": "amount"}, dish=QUOTE, extras={"type": "array", "items": QUOTE})
SCHEMA = record(
    guest=QUOTE | {"pattern": "^[A-Z]"},
    day={"type": ["string", "null"], "format": "date"},
    lines={"type": "array", "items": LINE},
    wishes={"type": "array", "items": {"enum": ["quick", "invoice"]}},
)
WISHES = {"quick": " Please hurry.", "invoice": " I need a receipt."}
SEEN = (
    ["Ada Lowe", "Boris", "Carla Diaz", "Dev Patel", "Emma", "Farid Khan", "Greta Berg", "Hugo", "Ines Costa", "Jon"],
    ["pizzas", "green salads", "burgers", "fish tacos", "omelettes", "noodle soups", "pancakes", "steaks"],
    ["cheese", "olives", "hot sauce", "bacon", "lemon", "sour cream"],
)
UNSEEN = (["Karl Weiss", "Lena", "Maria Rossi"], ["sandwiches", "chicken pies", "waffles"], ["garlic", "red onions"])
MISLABELLED = 7


def orders(count, words, seed=0):
    rng, (guests, dishes, extras) = random.Random(seed), words
    for _ in range(count):
        lines = [
            {"count": number, "dish": dish, "extras": rng.sample(extras, rng.randint(0, 2))}
            for number, dish in zip(rng.sample(range(2, 9), 2), rng.sample(dishes, rng.randint(1, 2)), strict=False)
        ]
        said = [f"{each['count']} {each['dish']} with {' and '.join(each['extras'])}" for each in lines]
        guest, day, wishes = (
            rng.choice(guests),
            rng.choice([None, 13, 20, 27]),
            rng.sample([*WISHES], rng.randint(0, 1)),
        )
        text = f"{guest} wants {', '.join(each.removesuffix(' with ') for each in said)}"
        text += (f" on {day} May 2026." if day else ".") + "".join(map(WISHES.get, wishes))
        yield {
            "text": text,
            "data": {"guest": guest, "day": day and f"2026-05-{day}", "lines": lines, "wishes": wishes},
        }


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    folder, rows = tmp_path_factory.mktemp("tuning"), list(orders(100, SEEN))
    rows[MISLABELLED - 1] = {"text": "Emma wants 2 pizzas with olives.", "data": {"guest": "Emma", "lines": []}}
    (labelled := folder / "labelled.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    # Far more minutes than it needs, so that a busy machine does not cut the training short.
    flags = ["--schema", json.dumps(SCHEMA), "--model", tiny_model, "--encoder", ENGLISH_ENCODER, "--minutes", "30"]
    done = run_cli("tune", *flags, labelled, "-o", folder / "first")
    assert done.returncode == 0, done.stderr
    # A folder must work wherever it is moved to.
    return (folder / "first").rename(folder / "tuned"), done


@pytest.fixture(scope="module")
def tuned(run):
    return run[0]


@pytest.fixture(scope="module")
def extractor(tuned):
    with Extractor.load(tuned) as loaded:
        yield loaded


def test_it_reads_names_and_dishes_that_it_has_never_seen(extractor):
    assert extractor.evaluate(orders(60, UNSEEN, seed=1), use_tqdm=False).f1 > 0.95


def test_the_candidates_and_the_doubtful_label_are_named(run):
    folder, done = run
    report = json.loads((folder / "tuned.json").read_text())["training"]
    assert [each["rows_per_second"] > 0 for each in report["candidates"][-2:]] == [True, True]
    assert f"{ENGLISH_ENCODER}, trained" in done.stdout and report["recipe"]["encoder"] == ENGLISH_ENCODER
    assert report["doubtful"] == [{"place": f"line {MISLABELLED}", "field": "lines"}]
    assert f"lines at line {MISLABELLED}" in done.stderr and "Emma" not in (folder / "tuned.json").read_text()


def test_the_checkpoint_is_a_token_classifier_of_transformers(tuned):
    tagger = transformers.pipeline("token-classification", str(tuned / "encoder"), dtype="float32")
    assert tagger.model.config.id2label[1] == "B-guest"
    encoding = tagger.tokenizer("Lena wants 2 waffles.", return_tensors="pt")
    theirs = tagger.model(**encoding).logits[0].detach().numpy()
    with LLM(tuned / "encoder", quantization="none") as llm:
        (ours,) = llm.encode("Lena wants 2 waffles.", pooling_task="token_classify", use_activation=False)
    assert ours.outputs.data == pytest.approx(theirs, abs=0.02)


def test_a_text_unlike_the_examples_gets_no_high_confidence(extractor):
    texts = ["Ada Lowe wants 2 pizzas with olives.", "Quarterly revenue fell as the central bank raised its rates"]
    usual, odd = extractor.extract(texts, details=True, use_tqdm=False)
    assert usual.calibrated and usual.confidence > 0.7
    assert max(each.confidence for each in (odd, *odd.fields.values(), *odd.values)) <= 0.5


def test_a_long_text_is_read_in_windows(extractor):
    text = "Lena wants 2 pizzas." + " Please hurry." * 300 + " Lena wants 7 steaks."
    (found,) = extractor.extract([text], details=True, use_tqdm=False)
    assert found.calibrated and [line["dish"] for line in found.value["lines"]] == ["pizzas", "steaks"]
    assert found.fields["lines"].spans[-1] == (len(text) - 7, len(text) - 1)


def test_a_text_without_a_required_quote_fails_alone(extractor):
    first, second, third = extractor.extract(["wants 2 pizzas", "\u200b", "Lena wants 2 waffles."], use_tqdm=False)
    assert first == Failure(reason="guest is required, and no quote was found for it")
    assert not second and third["guest"] == "Lena"


def test_every_door_gives_the_same_record_with_neither_pytorch_nor_a_generator(tuned, extractor, tmp_path):
    text = "Karl Weiss wants 3 waffles with garlic on 20 May 2026. Please hurry."
    extractor.save(copy := tmp_path / "copy")
    manifest = json.loads((copy / "tuned.json").read_text())
    (copy / "tuned.json").write_text(json.dumps(manifest | {"base_model": str(tmp_path / "absent")}))
    without_torch = "import sys; from ferrule.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", without_torch, "extract", "--tuned", copy]
    records = [
        json.loads(subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout)["data"]
    ]
    with LLM(tuned=copy, max_model_len=4096) as llm:
        records += llm.extract(text, use_tqdm=False)
    with ServerProcess("--tuned", str(copy)) as server:
        records.append(server.http.post("/v1/extract", json={"texts": text}).json()["records"][0]["data"])
        chat = server.http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": text}]})
        records.append(json.loads(chat.json()["choices"][0]["message"]["content"]))
        (project := Project(server, SCHEMA, [text])).ask("POST", "/run", json={"model": "copy"})
        assert project.finished() and project.correct(1).is_success
        records.append(project.records()[0]["data"])
    line = {"count": 3, "dish": "waffles", "extras": ["garlic"]}
    assert records == [{"guest": "Karl Weiss", "day": "2026-05-20", "lines": [line], "wishes": ["quick"]}] * 5


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_checkpoint_is_named(tmp_path, file):
    path = shutil.copytree(FIXTURE, tmp_path / "copy") / "encoder" / file
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(StartupError, match=f"{file} has changed"):
        Extractor.load(tmp_path / "copy")


def test_free_text_stays_with_the_generator(tiny_model, tmp_path):
    schema = record(guest=QUOTE, reply={"type": "string", "maxLength": 8})
    rows = [each | {"data": {"guest": each["data"]["guest"], "reply": "Thanks"}} for each in orders(30, SEEN)]
    encoder = str(FIXTURE / "encoder")
    report = ferrule.tune(schema, rows, tmp_path, model=str(tiny_model), encoder=encoder, minutes=0.5, verbose=False)
    with Extractor.load(tmp_path) as loaded:
        (found,) = loaded.extract(["Hugo wants 2 steaks."], details=True, use_tqdm=False)
    assert [each.source for each in found.values] == ["spans", "generator"] and report["recipe"]


def test_ctrl_c_keeps_the_encoder_as_far_as_it_got(tiny_model, tmp_path, monkeypatch):
    def interrupted(loss, batch):
        signal.raise_signal(signal.SIGINT)
        return backward(loss, batch)

    backward, encoder = encoder_training._Loss.backward, str(FIXTURE / "encoder")
    monkeypatch.setattr(encoder_training._Loss, "backward", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        report = ferrule.tune(SCHEMA, orders(30, SEEN), tmp_path, model=str(tiny_model), encoder=encoder, verbose=False)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert report["interrupted"] and 0 < report["passes"] < 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["encoder", "heads.safetensors", "tuned.json"]


def test_an_encoder_whose_training_collapsed_is_trained_again(tiny_model, tmp_path, monkeypatch):
    def ruinous_at_first(model):
        recipes.append(replace(recipe_for(model), most_steps=60, learning_rate=2e-4 if recipes else 0.2))
        return recipes[-1]

    recipes, schema = [], record(guest=QUOTE | {"type": ["string", "null"]})
    rows = [each | {"data": {"guest": each["data"]["guest"]}} for each in orders(40, SEEN)]
    monkeypatch.setattr("ferrule.library.tuning.encoder_tuner.recipe_for", ruinous_at_first)
    report = ferrule.tune(schema, rows, tmp_path, model=str(tiny_model), encoder=ENGLISH_ENCODER, verbose=False)
    first, second = (each["f1"] for each in report["candidates"] if each["name"].endswith("trained"))
    assert first < 0.5 < second


def test_a_folder_of_format_3_opens():
    with Extractor.load(FIXTURE) as loaded:
        (found,) = loaded.extract(["Hugo wants 2 steaks with lemon. Please hurry."], details=True, use_tqdm=False)
    lines = [{"count": 2, "dish": "steaks", "extras": ["lemon"]}]
    assert found.calibrated and found.value == {"guest": "Hugo", "day": None, "lines": lines, "wishes": ["quick"]}
