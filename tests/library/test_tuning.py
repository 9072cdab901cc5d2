"""The whole loop with an adapter for a tiny model: tune, evaluate, extract."""

import json
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
from safetensors.numpy import load_file

import ferrule
from ferrule import LLM, Refusal, StartupError
from ferrule.library.tuning import tuner
from ferrule.library.tuning.lora import Sample, answer_loss, can_share_a_row
from tests.echo_server import SCHEMA as ECHOED
from tests.echo_server import EchoServer
from tests.families.test_multimodal import random_model
from tests.stateful import KINDS
from tests.support import EOS, edit_json, random_checkpoint, record, reference, run_cli, tokenizer_file

pytestmark = pytest.mark.full

MAYBE = {"anyOf": [{"type": "string", "x-quote": True}, {"type": "null"}]}
SCHEMA = record(colour=MAYBE, animal=MAYBE)
FIXTURE = Path(__file__).parent / "tuned_format_1"


def examples(count, seed=0):
    rng = random.Random(seed)
    for number in range(count):
        colour = rng.choice(["red", "blue"])
        yield {"text": f"{number} is {colour}", "data": {"colour": colour, "animal": None}}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Narrow enough to train in seconds."""
    random_checkpoint(folder := tmp_path_factory.mktemp("base"), num_hidden_layers=2)
    return folder


@pytest.fixture(scope="module")
def schema_file(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("schema") / "schema.json", [SCHEMA])


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, base, schema_file):
    folder = tmp_path_factory.mktemp("tuning")
    labelled = write_lines(folder / "labelled.jsonl", examples(160))
    done = run_cli(
        "tune", "--schema", schema_file, labelled, "-o", folder / "tuned", "--model", base, "--encoder", "none"
    )
    assert done.returncode == 0, done.stderr
    assert "Before" in done.stdout and "Training: 100%" in done.stderr
    return folder / "tuned"


def test_tuning_teaches_and_the_folder_runs_without_pytorch(tuned, tmp_path):
    report = json.loads((tuned / "tuned.json").read_text())["training"]
    assert report["after"]["f1"] > report["before"]["f1"] and report["after"]["absent_but_filled"] == 0
    assert sorted(path.name for path in tuned.iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "tuned.json",
    ]
    test = write_lines(tmp_path / "test.jsonl", examples(8, seed=1))
    without_torch = "import sys; from ferrule.cli import main; sys.exit(main() or 'torch' in sys.modules)"

    def run(*arguments):
        command = [sys.executable, "-c", without_torch, *arguments, "--tuned", tuned, test]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    rows = [json.loads(line) for line in run("extract", "--review-below", "0.8").splitlines()]
    assert all(list(row["data"]) == ["colour", "animal"] and 0 <= row["confidence"] <= 1 for row in rows)
    assert len(rows) == 8 and "colour" in run("eval")


def test_the_adapter_is_pefts_own_and_answers_as_it_does_there(tuned, base):
    with LLM(tuned=tuned, dtype="float32") as llm:
        (found,) = llm.extract("7 is red", details=True, use_tqdm=False)
        adapter = ferrule.LoRARequest("tuned", 1, tuned)
        (output,) = llm.generate(
            llm.extraction_prompt("7 is red"),
            ferrule.SamplingParams(max_tokens=1, temperature=0, logprobs=0),
            lora_request=adapter,
        )
    assert found.calibrated and found.value["animal"] is None
    logits = peft.PeftModel.from_pretrained(reference(base), tuned)(torch.tensor([output.prompt_token_ids])).logits
    assert output.outputs[0].cumulative_logprob == pytest.approx(logits[0, -1].log_softmax(-1).max().item(), abs=1e-3)


def test_what_would_change_the_task_is_refused(tuned):
    with LLM(tuned=tuned) as llm:
        assert llm.extract("1 is red", SCHEMA, use_tqdm=False)
        for options in ({"schema": record(colour=MAYBE)}, {"instructions": "Be good."}, {"examples": examples(2)}):
            with pytest.raises(Refusal) as caught:
                llm.extract("1 is red", **options)
            assert caught.value.param == next(iter(options))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: edit_json(folder / "tuned.json", format=99), "later release"),
        (lambda folder: edit_json(folder / "tuned.json", fitted=None), "damaged .fitted"),
        (lambda folder: (folder / "adapter_model.safetensors").write_bytes(b"0"), "has changed"),
        (lambda folder: (folder / "tuned.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "tuned.json").unlink(), "has no tuned.json"),
        (lambda folder: (folder / "adapter_model.safetensors").unlink(), "no adapter_model"),
    ],
)
def test_a_damaged_folder_is_named(tuned, tmp_path, damage, cause):
    damage(folder := shutil.copytree(tuned, tmp_path / "copy"))
    with pytest.raises(StartupError, match=cause):
        LLM(tuned=folder)


def test_nothing_is_replaced_unasked_or_by_a_run_that_fails(tuned, base):
    before = {path: path.read_bytes() for path in tuned.iterdir()}
    with pytest.raises(StartupError, match="--overwrite"):
        ferrule.tune(SCHEMA, examples(9), tuned, model=str(base))
    with pytest.raises(StartupError, match="5 different examples"):
        ferrule.tune(SCHEMA, examples(2), tuned, model=str(base), overwrite=True)
    assert {path: path.read_bytes() for path in tuned.iterdir()} == before


def test_ctrl_c_keeps_what_was_learnt(base, tmp_path, monkeypatch):
    def interrupted(model, samples):
        signal.raise_signal(signal.SIGINT)
        return answer_loss(model, samples)

    monkeypatch.setattr("ferrule.library.tuning.lora.answer_loss", interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        report = ferrule.tune(SCHEMA, examples(10), tmp_path, model=str(base), verbose=False)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)
    assert report["interrupted"] and report["passes"] == 0.5 and report["after"]
    with LLM(tuned=tmp_path) as llm:
        assert not llm.extract("1 is red", details=True, use_tqdm=False)[0].calibrated


def test_a_deadline_that_has_passed_ends_training_after_one_step(base, tmp_path):
    report = ferrule.tune(SCHEMA, examples(10), tmp_path, model=str(base), minutes=1e-6, verbose=False)
    assert report["passes"] == 0.5 and report["after"] is None


def test_a_teacher_labels_raw_texts_and_they_are_marked(base, tmp_path):
    with EchoServer() as teacher:
        texts = [{"text": f"text {number}"} for number in range(6)]
        report = ferrule.tune(
            ECHOED, texts, tmp_path, model=str(base), teacher=teacher.url, verbose=False, max_model_len=96
        )
    rows = [json.loads(line) for line in (tmp_path / "model-labelled.jsonl").read_text().splitlines()]
    assert ("text 3", {"t": "text 3"}, "echo") in [(row["text"], row["data"], row["labelled_by"]) for row in rows]
    assert (report["model_labelled"], report["held_out_by_people"]) == (6, False)


def test_a_record_of_labels_alone_needs_no_adapter(base, tmp_path):
    schema = record(code={"enum": [f"K{number}" for number in range(12)]})
    topics = {"K3": "My dog is ill", "K7": "The train was late"}
    rows = [{"text": f"{text}, day {day}", "data": {"code": code}} for code, text in topics.items() for day in range(5)]
    assert ferrule.tune(schema, rows, tmp_path, model=str(base), verbose=False)["after"]["f1"] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["heads.safetensors", "tuned.json"]
    with LLM(tuned=tmp_path) as llm:
        usual, foreign = llm.extract(
            ["Our puppy is sick", "Unser Hündchen fühlt sich überhaupt nicht wohl"], details=True
        )
        assert usual.value == {"code": "K3"} and foreign.confidence <= 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_has_its_own_row_where_a_mask_cannot_keep_it_apart(tmp_path, kind):
    model = random_checkpoint(tmp_path, vocab_size=100, **KINDS[kind])
    sample = Sample(list(range(50)), [7, 8, 9])
    assert not can_share_a_row(model, [sample, sample])
    own = model(torch.tensor([sample.prompt + sample.answer]), labels=torch.tensor([[-100] * 50 + sample.answer])).loss
    assert answer_loss(model, [sample]).item() == pytest.approx(3 * own.item(), rel=1e-5)


def test_a_model_with_recurrent_layers_is_tuned(tmp_path):
    random_checkpoint(tmp_path / "base", **KINDS["delta net"])
    report = ferrule.tune(
        SCHEMA, examples(10), tmp_path / "tuned", model=str(tmp_path / "base"), minutes=1e-6, verbose=False
    )
    assert report["passes"] == 0.5
    with LLM(tuned=tmp_path / "tuned") as llm:
        assert set(llm.extract("1 is red", use_tqdm=False)[0]) == {"colour", "animal"}


@pytest.mark.parametrize("name", ["gemma 3", "gemma 4", "ministral 3"])
def test_only_the_text_model_of_a_multimodal_checkpoint_is_tuned(tmp_path, name):
    sizes = {"vocab_size": 49152, "eos_token_id": EOS} | ({"vocab_size_per_layer_input": 49152} if "4" in name else {})
    random_model(name, **sizes).save_pretrained(base := tmp_path / "base")
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_file(file), base / file)
    report = ferrule.tune(SCHEMA, examples(10), tmp_path / "tuned", model=str(base), minutes=1e-6, verbose=False)
    adapted = load_file(tmp_path / "tuned/adapter_model.safetensors")
    assert report["passes"] == 0.5 and adapted and all("language_model" in tensor for tensor in adapted)
    with LLM(tuned=tmp_path / "tuned") as llm:
        assert set(llm.extract("1 is red", use_tqdm=False)[0]) == {"colour", "animal"}


def test_on_a_gpu_the_engine_leaves_room_for_training(monkeypatch):
    monkeypatch.setattr(tuner, "Runtime", lambda model, settings: settings)
    assert tuner.tuning_runtime({"model": "any", "device": "cuda"})["kv_cache_memory_bytes"] == 2 << 30
    assert "kv_cache_memory_bytes" not in tuner.tuning_runtime({"model": "any", "device": "cpu"})


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_samples_in_one_row_have_the_loss_that_they_have_alone(base, attention):
    model = reference(base, attn_implementation=attention)
    samples = [Sample([5, 6, 7, 8], [9, 10]), Sample([5, 6, 11], [12, 13, 14]), Sample([5, 6, 7], [15])]
    alone = 0
    for sample in samples:
        labels = torch.tensor([[-100] * len(sample.prompt) + sample.answer])
        alone += model(torch.tensor([sample.prompt + sample.answer]), labels=labels).loss.item() * len(sample.answer)
    assert answer_loss(model, samples).item() == pytest.approx(alone, rel=1e-5)


def test_a_folder_of_format_1_opens(base):
    with LLM(str(base), tuned=FIXTURE) as llm:
        (found,) = llm.extract("My dog is sick", details=True, use_tqdm=False)
    assert found.calibrated and found.value == {"code": "K3", "animal": "dog", "mark": 1}
