"""Windows and recurrent states under the scheduler, with stand-ins that record what each slot was computed from."""

import random

import pytest

from ferrule.engine import scheduler as policy
from ferrule.engine import windows as window_policy
from ferrule.engine.pages import Pages
from ferrule.engine.scheduler import Scheduler
from ferrule.engine.states import States
from ferrule.engine.windows import Windows
from ferrule.runners.protocol import Chunk, StatePool, WindowPool, pages_behind
from tests.engine.test_scheduler import SIZE, sequence


class Rig:
    """Runs steps as the engine does, and checks everything that a chunk reads."""

    def __init__(self, pages=1000, most=4, window=0, window_pages=0, step_pages=4, snapshots=None, caching=True):
        self.window, self.kv, self.slots, self.rows = window, {}, {}, 0
        caches = [Windows(WindowPool(None, window_pages, window, step_pages * SIZE), SIZE, 1000)] if window else []
        if snapshots is not None:
            caches.append(States(StatePool(None, snapshots, most, 3), SIZE))
        self.scheduler = Scheduler(Pages(pages, SIZE, 1000), most, caching, caches)

    def step(self, budget, rng=None):
        scheduler, chunks = self.scheduler, {}
        grants = scheduler.schedule(budget)
        for each, count in grants.items():
            start, guesses = each.computed, []
            while rng and count == each.pending and rng.random() < 0.6:
                before, own = sum(map(len, guesses)), rng.choice([1, 1, 3, 9])
                if not (
                    scheduler.stretch(each, before, 1) and rng.random() < 0.9 and scheduler.stretch(each, before, own)
                ):
                    break
                guesses.append(rng.choices(range(3), k=own))
            each.computed += count
            text = each.tokens[: each.computed] + [token for guess in guesses for token in guess]
            chunks[each] = scheduler.place(each, Chunk(text[start:], start, each.pages, [])), text, guesses
            self.rows += count
        scheduler.audit()
        for each, (chunk, text, _) in chunks.items():
            self.kv.update(self._window(each, chunk, text, chunk.start))
        for each, (chunk, text, guesses) in chunks.items():
            seen = self._window(each, chunk, text, max(0, chunk.start + 1 - self.window))
            assert seen.items() <= self.kv.items(), "a sequence reads a window that is not its own"
            self._recur(each, chunk, text)
            for guess in guesses[: rng.randint(0, len(guesses))] if rng else ():
                each.tokens += guess
                each.computed += len(guess)
        return grants

    def _window(self, each, chunk, text, first):
        places = range(first, len(text)) if self.window else ()
        return {(chunk.window_pages[i // SIZE], i % SIZE): (each.hashes[0], *text[: i + 1]) for i in places}

    def _recur(self, each, chunk, text):
        if chunk.state:
            source, stops = chunk.state
            state = (each.hashes[0],) if source is None else self.slots[source]
            assert state == (each.hashes[0], *text[: chunk.start]), "a sequence starts from a state that is not its own"
            assert stops[-1][0] == len(text)
            self.slots.update({slot: (each.hashes[0], *text[:end]) for end, slot in stops})

    def cached(self, tokens):
        """Runs one prompt to its end."""
        self.scheduler.add(new := sequence(tokens, 0))
        while new.pending:
            self.step(20)
        self.scheduler.remove(new)
        return new.cached_tokens


@pytest.mark.parametrize("seed", range(90))
def test_random_arrivals_guesses_and_aborts(seed, monkeypatch):
    monkeypatch.setattr(policy, "LONG_PROMPT_ROWS", 12)
    monkeypatch.setattr(window_policy, "_HEAD_PAGES", 2)
    monkeypatch.setattr(window_policy, "_TAIL_PAGES", 1)
    rng, goals = random.Random(seed), {}
    window, step_pages = rng.choice([1, 4, 5, 14]) * (seed % 3 > 0), rng.randint(1, 3)
    rig = Rig(
        pages=rng.randint(16, 60),
        most=rng.randint(1, 6),
        window=window,
        window_pages=pages_behind(window, SIZE) + step_pages + 1 + rng.choice([0, 3, 30]),
        step_pages=step_pages,
        snapshots=rng.choice([0, 1, 5, 40]) if seed % 3 < 2 else None,
        caching=rng.random() < 0.85,
    )
    scheduler, stems = rig.scheduler, [rng.choices(range(3), k=30) for _ in range(3)]
    for turn in range(3000):
        while turn < 60 and rng.random() < 0.35:
            tokens = rng.choice(stems)[: rng.randint(1, 30)] + rng.choices(range(3), k=rng.randint(0, 5))
            new = sequence(tokens, turn, rng.choice([0, 0, 0, -1, 1]), rng.choice(["", "", "salt"]))
            goals[new] = len(tokens) + rng.randint(1, 24)
            scheduler.add(new)
        if goals and rng.random() < 0.05:
            scheduler.remove(victim := rng.choice(list(goals)))
            del goals[victim]
        if rng.random() < 0.01:
            scheduler.forget_prefixes()
        grants = rig.step(rng.randint(1, 24), rng)
        assert grants or not goals, "work is waiting, but none was scheduled"
        for each in grants:
            if not each.pending:
                each.tokens += rng.choices(range(3), k=rng.choice([1, 1, 4]))
            if len(each.tokens) >= goals[each]:
                scheduler.remove(each)
                del goals[each]
        if turn >= 60 and not goals:
            break
    scheduler.audit()
    assert not goals and not any(cache.pages.held for cache in scheduler.side_caches)


def text(name, length):
    return [name * 10_000 + index for index in range(length)]


KINDS = {"window": {"window": 10, "window_pages": 200}, "state": {"snapshots": 24}}


@pytest.mark.parametrize("kind", KINDS)
def test_the_second_prompt_finds_the_instruction_however_long_the_first_was(kind):
    rig = Rig(**KINDS[kind])
    assert [rig.cached(text(0, 50) + text(name, 2000)) for name in (1, 2)] == [0, 48]


@pytest.mark.parametrize("kind", KINDS)
def test_another_question_finds_the_long_document(kind):
    rig = Rig(**KINDS[kind])
    assert [rig.cached(text(0, 2000) + text(name, 9)) for name in (1, 2)] == [0, 2000]


@pytest.mark.parametrize("kind", KINDS)
def test_where_two_prompts_have_parted_the_third_is_taken_up(kind):
    rig = Rig(**KINDS[kind])
    first, second, third = (rig.cached(text(0, 1001) + text(name, 500)) for name in (1, 2, 3))
    assert first == 0 < second < third == 1000


def test_a_snapshot_that_has_been_of_use_outlasts_those_that_have_not():
    rig = Rig(snapshots=24)
    for name in (1, 2):
        rig.cached(text(0, 50) + text(name, 30))
    for name in range(3, 9):
        rig.cached(text(name, 100))
    assert rig.cached(text(0, 50) + text(9, 30)) == 48


@pytest.mark.parametrize("kind", KINDS)
def test_a_common_prefix_that_arrives_together_is_computed_once(kind):
    rig = Rig(step_pages=10, **KINDS[kind])
    for arrival in range(4):
        rig.scheduler.add(sequence([*range(20), 100 + arrival], arrival))
    assert list(rig.step(100).values()) == [21, 1, 1, 1]


def test_a_long_sequence_touches_few_of_the_windows_pages():
    rig = Rig(window=10, window_pages=1000, caching=False)
    rig.cached(text(0, 3000))
    assert rig.scheduler.side_caches[0].pages.touched <= pages_behind(10, SIZE) + 4 + 1
