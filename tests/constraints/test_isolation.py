"""No constraint can hurt another request."""

import asyncio
import json
import threading

import psutil
import pytest

from ferrule import LLM, SamplingParams
from ferrule.constraints import steering
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.spec import ConstraintError
from ferrule.engine import writer
from tests.constraints.harness import spec_of
from tests.support import SLOW_SCHEMA, eventually, record

SLOW, QUICK = spec_of(SLOW_SCHEMA), spec_of({"type": "boolean"})


@pytest.fixture
def make_compiler(vocabulary):
    made, others = [], set(psutil.Process().children())

    def make(seconds):
        made.append(Compiler(vocabulary, "guidance", seconds))
        made[-1].warm = lambda: None  # so that every child is one that the test caused
        return made[-1], lambda: [each for each in psutil.Process().children() if each not in others]

    yield make
    made[0].close()
    assert set(psutil.Process().children()) <= others


@pytest.mark.full
def test_a_slow_compilation_times_out_alone_and_is_remembered(make_compiler):
    compiler, children = make_compiler(4)

    async def scenario():
        slow = asyncio.gather(compiler.compile(SLOW), compiler.compile(SLOW), return_exceptions=True)
        await compiler.compile(QUICK)
        assert not slow.done() and len(children()) == 2
        assert all("--grammar-timeout" in str(error) for error in await slow)
        again = asyncio.create_task(compiler.compile(SLOW))
        await asyncio.sleep(0)
        assert again.done() and isinstance(again.exception(), ConstraintError)

    asyncio.run(scenario())
    assert len(children()) == 1


def test_a_compilation_stops_when_nobody_waits_for_it(make_compiler):
    compiler, children = make_compiler(600)

    async def scenario():
        await compiler.compile(QUICK)
        first, second = (asyncio.create_task(compiler.compile(SLOW)) for _ in range(2))
        await asyncio.sleep(0.2)
        first.cancel()
        await asyncio.sleep(0.3)
        assert len(children()) == 1 and not second.done()
        second.cancel()
        await asyncio.to_thread(eventually, lambda: not children())

    asyncio.run(scenario())


def test_a_burst_of_small_checks_shares_one_child(make_compiler):
    compiler, children = make_compiler(600)

    async def scenario():
        await asyncio.gather(*(compiler.check(QUICK, "true", "guidance") for _ in range(32)))

    asyncio.run(scenario())
    assert len(children()) == 1


def test_a_crash_is_an_error_for_that_constraint_alone(make_compiler):
    compiler, children = make_compiler(600)

    async def scenario():
        await compiler.compile(QUICK)
        doomed = asyncio.create_task(compiler.compile(SLOW))
        await asyncio.sleep(0.3)
        children()[0].kill()
        with pytest.raises(ConstraintError, match="crashed"):
            await doomed
        assert await compiler.compile(spec_of({"type": "null"}))

    asyncio.run(scenario())


def test_a_child_has_a_memory_cap(make_compiler):
    compiler, children = make_compiler(600)
    asyncio.run(compiler.compile(QUICK))
    (child,) = children()
    assert child.memory_info().vms < child.rlimit(psutil.RLIMIT_AS)[0] < child.memory_info().vms + (2 << 30)


def test_the_parent_enforces_the_cap_where_the_system_does_not(make_compiler, monkeypatch):
    compiler, _ = make_compiler(30)
    monkeypatch.setattr("ferrule.constraints.child.MEMORY_LIMIT", 1 << 20)  # the child's own stays as it is
    with pytest.raises(ConstraintError, match="more memory than the limit"):
        asyncio.run(compiler.compile(SLOW))
    monkeypatch.undo()
    assert asyncio.run(compiler.compile(QUICK))


def test_a_check_that_backtracks_for_ever_is_cut_off(make_compiler):
    compiler, _ = make_compiler(1)
    with pytest.raises(ConstraintError, match="--grammar-timeout"):
        asyncio.run(compiler.check(spec_of({"pattern": r"^(a|a|aa)+\1b$"}), json.dumps("a" * 200 + "!b"), "guidance"))


def test_a_sequence_whose_mask_is_late_sits_out_and_gives_the_same_answer(tiny_model, monkeypatch):
    schema = record(a={"type": "string", "maxLength": 30}, b={"type": "boolean"})
    params = SamplingParams(seed=1, max_tokens=40, logprobs=1, structured_outputs={"json": schema})
    with LLM(tiny_model) as llm:
        usual = llm.generate("Hello", params)[0].outputs
        stuck, released, late = threading.Event(), threading.Event(), []
        advance = steering.ClosingCursor.advance
        monkeypatch.setattr(writer.Writer, "is_slow", property(lambda self: self._constraint is not None))
        monkeypatch.setattr(
            steering.ClosingCursor, "advance", lambda *given: stuck.set() or (released.wait(60) and advance(*given))
        )
        thread = threading.Thread(target=lambda: late.extend(llm.generate("Hello", params)[0].outputs))
        thread.start()
        assert stuck.wait(30)
        assert (
            len(llm.generate("Others go on", SamplingParams(max_tokens=20, ignore_eos=True))[0].outputs[0].token_ids)
            == 20
        )
        assert not late
        released.set()
        thread.join()
    assert late == usual


ENDLESS_CHECK = spec_of("(?!(a|aa)+b)a{90}", "regex"), "a" * 90, "guidance"


@pytest.mark.full
@pytest.mark.parametrize("kind", ["compile", "check"])
def test_a_quick_call_does_not_wait_for_slow_ones(make_compiler, kind):
    compiler, _ = make_compiler(600)

    def slow(number):
        return (
            compiler.check(*ENDLESS_CHECK)
            if kind == "check"
            else compiler.compile(spec_of(SLOW_SCHEMA | {"title": str(number)}))
        )

    def quick(number):
        spec = spec_of({"const": number})
        return compiler.check(spec, str(number), "guidance") if kind == "check" else compiler.compile(spec)

    async def scenario():
        others = [asyncio.create_task(slow(number)) for number in range(8)]
        for number in range(3):
            await asyncio.sleep(0.3)
            await asyncio.wait_for(quick(number), 60)
        assert not any(each.done() for each in others)

    asyncio.run(scenario())


@pytest.mark.full
def test_a_call_that_gave_way_still_gets_its_own_answer(make_compiler):
    compiler, _ = make_compiler(600)
    pattern, text = spec_of("(?!(a|aa)+b)a{28}", "regex"), "a" * 28

    async def scenario():
        checks = [compiler.check(pattern, text + ending, "guidance") for ending in ("", "c", "", "c")]
        slow = asyncio.gather(*checks, return_exceptions=True)
        while not slow.done():
            await compiler.check(QUICK, "true", "guidance")
        return [each and str(each) for each in slow.result()]

    assert asyncio.run(scenario()) == [None, "it does not match the regex"] * 2
