import queue

import pytest

from ferrule.core.errors import Unavailable
from ferrule.core.request import Request, Sampling
from ferrule.core.settings import Settings
from ferrule.engine.loop import Engine
from ferrule.runners.loading import load_model


@pytest.fixture
def model(tiny_model):
    return load_model(Settings(model=str(tiny_model)))


@pytest.fixture
def engine(model):
    engine = Engine(model.runner, model.vocabulary, Settings())
    yield engine
    engine.close()


def submit(engine, constraint=None, **sampling):
    heard = queue.SimpleQueue()
    engine.submit(
        Request(prompt=(5, 6), sampling=Sampling(ignore_eos=True, **sampling), constraint=constraint), heard.put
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


def test_when_the_runner_fails_every_choice_hears_it_once(engine, model):
    model.runner.forward = lambda chunks: 1 / 0
    heard = submit(engine, max_tokens=5, n=2)
    assert [finish_of(heard).error.status for _ in range(2)] == [503, 503]
    assert isinstance(engine.stopped.result(30), ZeroDivisionError)
    assert heard.empty()
    with pytest.raises(Unavailable):
        submit(engine, max_tokens=5)
