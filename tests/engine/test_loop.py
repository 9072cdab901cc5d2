import queue
import threading

import pytest

from ferrule.core.errors import Unavailable
from ferrule.core.request import Request, Sampling
from ferrule.core.settings import Settings
from ferrule.engine.loop import Engine
from ferrule.engine.sequence import Sequence
from ferrule.runners.loading import load_model
from tests.support import eventually


@pytest.fixture
def model(tiny_model):
    return load_model(Settings(model=str(tiny_model)))


@pytest.fixture
def engine(model):
    engine = Engine(model.runner, model.vocabulary, Settings())
    yield engine
    engine.close()


def submit(engine, constraint=None, prompt=(5, 6), **sampling):
    heard = queue.SimpleQueue()
    engine.submit(
        Request(prompt=prompt, sampling=Sampling(ignore_eos=True, **sampling), constraint=constraint), heard.put
    )
    return heard


def finish_of(heard):
    while not (output := heard.get(timeout=30)).finish:
        pass
    return output.finish


class Faulty:
    param = "grammar"
    seconds_to_start = 0

    def cursor(self, room):
        return self

    def begin(self):
        raise KeyError("a bug")


def test_a_fault_in_one_sequence_ends_it_alone(engine):
    healthy, faulty = submit(engine, max_tokens=50), submit(engine, Faulty(), max_tokens=50)
    assert "a bug" in str(finish_of(faulty).error)
    assert finish_of(healthy).reason == "length"
    assert engine.call(lambda: engine.scheduler.pages.held).result() == 0


def test_a_request_that_breaks_a_pass_ends_alone(engine, model):
    forward = model.runner._forward
    model.runner._forward = lambda chunks: 1 / 0 if any(13 in chunk.tokens for chunk in chunks) else forward(chunks)
    expected = [output.tokens for output in outputs_of(submit(engine, max_tokens=30, temperature=0), 1)]
    go = threading.Event()
    engine.call(go.wait)
    healthy, faulty = submit(engine, max_tokens=30, temperature=0), submit(engine, prompt=(5, 13), max_tokens=5)
    go.set()
    assert "could not compute" in str(finish_of(faulty).error)
    assert [output.tokens for output in outputs_of(healthy, 1)] == expected
    assert engine.call(lambda: engine.scheduler.pages.held).result() == 0


def test_when_the_runner_fails_every_choice_hears_it_once(engine, model):
    model.runner.forward = lambda chunks: 1 / 0
    heard = submit(engine, max_tokens=5, n=2)
    assert [finish_of(heard).error.status for _ in range(2)] == [503, 503]
    assert isinstance(engine.stopped.result(30), ZeroDivisionError)
    assert heard.empty()
    with pytest.raises(Unavailable):
        submit(engine, max_tokens=5)


def outputs_of(heard, choices):
    outputs = []
    while sum(bool(each.finish) for each in outputs) < choices:
        outputs.append(heard.get(timeout=30))
    return outputs


def test_choices_far_back_in_the_line_have_not_begun(engine):
    submit(engine, max_tokens=200, n=400)
    eventually(lambda: engine.steps > 3)
    begun = engine.call(lambda: [each.has_begun for each in engine.scheduler.running + engine.scheduler.waiting])
    assert len(begun.result()) == 400 and sum(begun.result()) <= 65


def test_a_costly_request_takes_turns_and_gets_the_same_answers(engine, monkeypatch):
    def answers(heard):
        outputs = sorted(outputs_of(heard, 8), key=lambda output: output.choice)
        return [
            (each.choice, score.token, score.logprob) for each in outputs for score in each.prompt_scores + each.scores
        ]

    fields = {"max_tokens": 6, "n": 8, "temperature": 1, "logprobs": 0, "prompt_logprobs": 0}
    alone, reads, read = answers(submit(engine, **fields)), [], Sequence.read

    def costly_read(sequence, *given):
        if sequence.request.sampling.n == 8:
            reads.append(engine.steps)
            engine._shares.charge(sequence.request.caller, 1000)
        read(sequence, *given)

    monkeypatch.setattr(Sequence, "read", costly_read)
    engine.call((both_are_in := threading.Event()).wait)
    other, costly = submit(engine, max_tokens=1000), submit(engine, **fields)
    both_are_in.set()
    assert answers(costly) == alone and finish_of(other).reason == "length"
    assert len(reads) == len(set(reads))
