"""`ferrule.tune` beside spaCy's NER and SetFit, on the same examples and cores. It needs `pip install spacy setfit`.

Each TASK is a folder with schema.json, train.jsonl and test.jsonl. spaCy gets a task of quotes, and starts from a blank
pipeline. SetFit gets a task of one field of labels, and starts from Ferrule's English encoder. Both have their default
settings but for those given here. Speed is that of a loaded model on all test texts, in the best of three rounds.
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from ferrule.core.settings import ENGLISH_ENCODER
from ferrule.extraction.evaluation.scores import facts, values_of
from ferrule.extraction.examples import Example, read_examples
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.targets import quotes_of, tag_set

Predict = Callable[[list[str]], list[Any]]

SPACY_PASSES, SPACY_DROPOUT = 30, 0.1
SETFIT_PAIRS = 20  # for each example, as in its paper; its default of all pairs takes hours


def train_ferrule(examples: Sequence[Example], schema: Schema, work: Path) -> Predict:
    rows = [{"text": each.text, "data": each.data} for each in examples]
    ferrule.tune(schema.schema, rows, work, overwrite=True, verbose=False)
    extractor = ferrule.Extractor.load(work)
    return lambda texts: [each or {} for each in extractor.extract(texts, use_tqdm=False)]


def train_spacy(examples: Sequence[Example], schema: Schema, work: Path) -> Predict:
    import spacy

    spacy.util.fix_random_seed(0)
    nlp, tags, annotated = spacy.blank("en"), tag_set(list(schema.fields), examples, schema), []
    nlp.add_pipe("ner")
    for example in examples:
        gold, quotes = nlp.make_doc(example.text), quotes_of(example, tags, schema)
        spans = (gold.char_span(*each.span, tags.slots[each.slot][0], alignment_mode="expand") for each in quotes)
        gold.ents = spacy.util.filter_spans(filter(None, spans))
        annotated.append(spacy.training.Example(nlp.make_doc(example.text), gold))
    optimizer = nlp.initialize(lambda: annotated)
    for _ in range(SPACY_PASSES):
        for batch in spacy.util.minibatch(random.sample(annotated, len(annotated)), 8):
            nlp.update(batch, sgd=optimizer, drop=SPACY_DROPOUT)

    def record(document: Any) -> dict[str, Any]:
        found = {name: [each.text for each in document.ents if each.label_ == name] for name in schema.fields}
        return {name: own if schema.fields[name].is_list else own[:1] for name, own in found.items()}

    return lambda texts: [record(document) for document in nlp.pipe(texts)]


def train_setfit(examples: Sequence[Example], schema: Schema, work: Path) -> Predict:
    import datasets
    import setfit

    ((name, field),) = schema.fields.items()
    labels = np.array([*field.choices] if field.is_list else [*field.choices, None])
    truth = np.array([[label in (values_of(each.data[name]) or [None]) for label in labels] for each in examples])
    rows = {"text": [each.text for each in examples], "label": truth.astype(int) if field.is_list else truth.argmax(1)}
    model = setfit.SetFitModel.from_pretrained(
        ENGLISH_ENCODER, multi_target_strategy="one-vs-rest" if field.is_list else None
    )
    settings = setfit.TrainingArguments(str(work), num_iterations=SETFIT_PAIRS, save_strategy="no", report_to="none")
    setfit.Trainer(model, settings, datasets.Dataset.from_dict(rows)).train()

    def predict(texts: list[str]) -> list[Any]:
        chosen = model.predict(texts, as_numpy=True, use_labels=False)
        return [{name: labels[row == 1].tolist() if field.is_list else labels[row]} for row in chosen]

    return predict


def measure(train: Callable[[Sequence[Example], Schema, Path], Predict], task: Path, schema: Schema) -> str:
    examples = read_examples(task / "train.jsonl", schema).labelled
    test = read_examples(task / "test.jsonl", schema, is_for_scoring=True).labelled
    with tempfile.TemporaryDirectory() as work:
        started = time.monotonic()
        predict = train(examples, schema, Path(work))
        minutes, rounds = (time.monotonic() - started) / 60, []
        for _ in range(3):
            started = time.monotonic()
            records = predict([each.text for each in test])
            rounds.append(len(test) / (time.monotonic() - started))
    pairs = [facts(example.data, record) for example, record in zip(test, records, strict=True)]
    f1 = 2 * sum(len(wanted & given) for wanted, given in pairs) / sum(len(each) for pair in pairs for each in pair)
    return f"{f1:.3f} | {minutes:.1f} | {max(rounds):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path, metavar="TASK")
    tasks = parser.parse_args().tasks
    print("| Task | Trained by | F1 | Minutes | Rows a second |")
    for task in tasks:
        schema = Schema(json.loads((task / "schema.json").read_bytes()))
        has_labels = any(field.choices for field in schema.fields.values())
        trainers = {"Ferrule": train_ferrule} | ({"SetFit": train_setfit} if has_labels else {"spaCy": train_spacy})
        for name, train in trainers.items():
            print(f"| {task.name} | {name} | {measure(train, task, schema)} |", flush=True)


if __name__ == "__main__":
    main()
