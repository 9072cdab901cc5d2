"""Labels that are chosen from embeddings."""

import asyncio
import itertools
import json

import pytest

from ferrule import LLM, Extractor, StartupError
from ferrule.core.settings import DEFAULT_MODEL
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.outcome import Reply
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.training.prompting import untaught
from tests.support import ServerThread, record, run_cli

TOPICS = ["lost_card", "exchangeRate", "forgotten password", "late delivery", "broken screen"]
TOPICS += [
    f"{thing} {fault}"
    for thing in ("garden", "kitchen", "bicycle", "laptop")
    for fault in ("repair", "price", "rental", "advice")
]


@pytest.fixture(scope="module")
def with_encoder(tiny_model):
    with LLM(tiny_model) as llm:
        yield llm


@pytest.mark.full
def test_many_labels_are_chosen_by_their_names_alone(with_encoder):
    texts = ["I cannot find my credit card", "How many euros for a dollar?", "My parcel has not come. " * 300]
    found = with_encoder.extract(texts, record(topic={"enum": TOPICS}), use_tqdm=False)
    assert [each["topic"] for each in found] == ["lost_card", "exchangeRate", "late delivery"]


@pytest.mark.full
def test_examples_teach_labels_whose_names_mean_nothing_beside_a_written_field(with_encoder):
    schema = record(code={"enum": [f"K{number}" for number in range(12)]}, mark={"const": 1})
    taught = {"K3": "My dog is ill", "K7": "The train was late", "K9": "The soup is too salty"}
    examples = [{"text": text, "data": {"code": code, "mark": 1}} for code, text in taught.items()]
    found = with_encoder.extract(
        ["Our puppy is sick", "A delayed railway trip"], schema, examples=examples, use_tqdm=False
    )
    assert found == [{"code": "K3", "mark": 1}, {"code": "K7", "mark": 1}]


@pytest.mark.full
@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ({"enum": ["billing", "delivery", "repair"]}, ["delivery", "repair"]),
        ({"enum": [*TOPICS, None]}, ["late delivery", "broken screen", None]),
        (
            {"oneOf": [{"const": 1, "description": "A late parcel"}, {"const": 2, "description": "A broken screen"}]},
            [1, 2],
        ),
    ],
)
def test_few_labels_none_of_them_and_descriptions(with_encoder, field, expected):
    texts = ["My parcel has not arrived yet.", "The screen is cracked and needs fixing.", "Who wrote Hamlet?"]
    found = with_encoder.extract(texts[: len(expected)], record(team=field), details=True, use_tqdm=False)
    assert [each.value["team"] for each in found] == expected and found[0].values[0].source == "labels"


class Stubborn:
    """A model that always writes one label, and leans to it."""

    is_ferrule = True

    def __init__(self, label):
        self.label = label

    async def answer(self, question):
        answer = json.dumps({name: self.label if name == "team" else 1 for name in question.schema["properties"]})
        return Reply(text=answer, prompt_tokens=1, completion_tokens=1, token_probs=[(len(answer), 1)])

    async def decide(self, text, question):
        return [0.8 if name == self.label else 0.2 for name in question["criteria"]]


@pytest.mark.full
@pytest.mark.parametrize("others", [{}, {"mark": {"const": 1}}])
@pytest.mark.parametrize("label", ["billing", "repair"])
def test_the_models_choice_counts_only_where_the_names_do_not_decide(label, others):
    task, encoders = Task(record(team={"enum": ["billing", "repair"]}, **others)), Encoders("auto")
    pipeline = Pipeline(
        task, Stubborn(label), encoders, Fitted(components=untaught(task, task.record.fields, encoders))
    )
    texts = ["Who wrote Hamlet?", "The invoice charged me twice."]
    assert [asyncio.run(pipeline.extract(text)).value["team"] for text in texts] == [label, "billing"]
    encoders.close()


@pytest.mark.full
def test_a_few_labels_that_take_judgement_are_decided_alike_at_every_door(tmp_path):
    schema = record(sentiment={"enum": ["negative", "positive"]})
    texts = ["Nothing bad to say: I loved it.", "Far from good. I hated it."]
    expected = [{"sentiment": "positive"}, {"sentiment": "negative"}]
    with ServerThread(DEFAULT_MODEL) as server:
        results = server.http.post("/v1/extract", json={"texts": texts, "schema": schema}).json()["records"]
        assert [each["data"] for each in results] == expected
        (tmp_path / "texts.json").write_text(json.dumps([{"text": text} for text in texts]))
        done = run_cli("extract", "--schema", json.dumps(schema), tmp_path / "texts.json", "--url", server.url)
    assert [json.loads(line)["data"] for line in done.stdout.splitlines()] == expected


@pytest.mark.full
def test_a_stored_generators_fields_of_labels_become_components(tiny_model, tmp_path):
    with Extractor(record(team={"enum": ["billing", "repair"]}, mark={"const": 1}), model=tiny_model) as extractor:
        extractor.save(tmp_path / "folder")
    manifest = json.loads((tmp_path / "folder/tuned.json").read_text())
    _, generator = manifest["fitted"]["components"]
    manifest["fitted"]["components"] = [generator | {"weighed_fields": ["team"]}]
    (tmp_path / "folder/tuned.json").write_text(json.dumps(manifest))
    with Extractor.load(tmp_path / "folder") as loaded:
        (found,) = loaded.extract(["The invoice charged me twice."], details=True, use_tqdm=False)
    assert (found.value["team"], found.values[0].source) == ("billing", "labels")


@pytest.mark.full
def test_one_of_many_may_be_a_detail_beside_other_fields(with_encoder):
    countries = ["Brazil", "Canada", "Denmark", "Egypt", "France", "Ghana", "India", "Japan", "Kenya", "Norway"]
    text = "The committee met on Tuesday, read the minutes, and agreed to buy new shelves from Ghana for the library."
    assert with_encoder.extract(text, record(country={"enum": countries}, mark={"const": 1}))[0]["country"] == "Ghana"


@pytest.mark.full
def test_several_labels_or_none(with_encoder):
    sayings = {"K1": "My dog is ill.", "K2": "The train was late.", "K3": "The soup is too salty."}
    sets = [list(own) for count in range(3) for own in itertools.combinations(sayings, count)]
    examples = [
        {"text": " ".join([f"Day {day}.", *map(sayings.get, own)]), "data": {"tags": own}}
        for day, own in enumerate(sets * 8)
    ]
    schema = record(tags={"type": "array", "items": {"enum": list(sayings)}})
    texts = ["Day 99. The soup is too salty. My dog is ill.", "Day 77."]
    both, neither = with_encoder.extract(texts, schema, examples=examples, use_tqdm=False)
    assert (sorted(both["tags"]), neither["tags"]) == (["K1", "K3"], [])


@pytest.mark.full
def test_a_text_that_the_english_encoder_cannot_read_gets_another(with_encoder):
    texts = ["ลืมรหัสผ่าน", "Мой экран разбит", "Meine Lieferung kommt zu spät"]
    found = with_encoder.extract(texts, record(topic={"enum": TOPICS}), use_tqdm=False)
    assert [each["topic"] for each in found] == ["forgotten password", "broken screen", "late delivery"]


def test_an_encoder_that_cannot_load_is_an_error_only_where_it_is_needed(tiny_model, tmp_path):
    with LLM(tiny_model, encoder=str(tmp_path)) as llm:
        assert llm.extract("Hello", record(size={"enum": ["S", "M"]}), use_tqdm=False)[0]
        with pytest.raises(StartupError, match="--encoder"):
            llm.extract("Hello", record(topic={"enum": TOPICS}), use_tqdm=False)
