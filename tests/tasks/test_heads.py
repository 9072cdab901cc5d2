"""Labels that are chosen from embeddings."""

import numpy as np
import pytest

from ferrule import LLM
from ferrule.tasks.heads import fit_head
from tests.support import record

TOPICS = ["lost_card", "exchangeRate", "forgotten password", "late delivery", "broken screen"]
TOPICS += [
    f"{thing} {fault}"
    for thing in ("garden", "kitchen", "bicycle", "laptop")
    for fault in ("repair", "price", "rental", "advice")
]


def unit_vectors(rng, centres, classes):
    vectors = centres[classes] + rng.normal(0, 0.9, (len(classes), centres.shape[1]))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def test_the_accuracy_is_that_of_leaving_each_example_out():
    rng, labels, classes = np.random.default_rng(0), [0, 1, None], [0, 1, 2] * 8
    vectors = unit_vectors(rng, rng.normal(size=(3, 6)), classes)
    hits = [
        fit_head(labels, vectors[:0], np.delete(vectors, index, 0), np.delete(classes, index)).head.choose(
            vectors[index]
        )[0]
        == labels[own]
        for index, own in enumerate(classes)
    ]
    assert 0.5 < fit_head(labels, vectors[:0], vectors, classes).accuracy == np.mean(hits) < 1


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


def test_without_its_encoder_the_model_chooses_and_says_so(tiny_model, tmp_path):
    with (
        LLM(tiny_model, encoder=str(tmp_path)) as llm,
        pytest.warns(UserWarning, match="answers by itself"),
    ):
        (found,) = llm.extract("Hello", record(topic={"enum": TOPICS}), use_tqdm=False)
    assert found["topic"] in TOPICS
