"""The scheduler and its pages, with a stand-in for KV that records what each slot was computed from."""

import random

import pytest

from ferrule.engine import scheduler as policy
from ferrule.engine.pages import Pages, PrefixLink, root_hash
from ferrule.engine.schedulable import Schedulable, Urgency
from ferrule.engine.scheduler import Scheduler

SIZE = 4


def sequence(tokens, arrival, priority=0, salt=""):
    tokens = list(tokens)
    return Schedulable(
        tokens=tokens, prompt_length=len(tokens), urgency=Urgency(priority, False, arrival), hashes=[root_hash(salt)]
    )


def step(scheduler, budget, memory):
    grants = scheduler.schedule(budget)
    scheduler.audit()

    def slots(each, start, stop):
        return {(each.pages[i // SIZE], i % SIZE): (each.hashes[0], *each.tokens[: i + 1]) for i in range(start, stop)}

    for each, count in grants.items():
        assert 0 < count <= each.pending
        memory.update(slots(each, each.computed, each.computed + count))
    for each, count in grants.items():
        each.computed += count
        assert slots(each, 0, each.computed).items() <= memory.items(), "a sequence reads KV that is not its own"
    return grants


def copier(memory):
    return lambda source, target: memory.update({(target, slot): memory[source, slot] for slot in range(SIZE)})


@pytest.mark.parametrize(
    ("second", "salt", "rows"),
    [([0, 1, 2, 3, 4, 5, 6, 9, 9], "", 2), ([0, 1, 2, 3, 4, 5, 6], "", 1), ([0, 1, 2, 3, 4, 5, 6], "other", 7)],
)
def test_a_prefix_is_reused_to_its_last_token(second, salt, rows):
    memory = {}
    scheduler = Scheduler(Pages(20, SIZE, 20), 4, copy_page=copier(memory))
    scheduler.add(sequence(range(9), 0))
    step(scheduler, 99, memory)
    scheduler.add(sequence(second, 1, salt=salt))
    assert list(step(scheduler, 99, memory).values()) == [rows]


@pytest.mark.parametrize("seed", range(60))
def test_random_arrivals_and_aborts(seed, monkeypatch):
    monkeypatch.setattr(policy, "LONG_PROMPT_ROWS", 12)
    rng, memory, goals = random.Random(seed), {}, {}
    most = rng.randint(1, 6)
    pages = Pages(rng.randint(16, 40), SIZE, rng.randint(0, 20))
    scheduler = Scheduler(pages, most, rng.random() < 0.8, copy_page=copier(memory) if seed % 3 else None)
    stems = [rng.choices(range(3), k=30) for _ in range(3)]
    for turn in range(3000):
        while turn < 100 and rng.random() < 0.35:
            tokens = rng.choice(stems)[: rng.randint(1, 30)] + rng.choices(range(3), k=rng.randint(0, 5))
            new = sequence(tokens, turn, rng.choice([0, 0, 0, -1, 1]), rng.choice(["", "", "salt"]))
            goals[new] = len(tokens) + rng.randint(1, 24)
            scheduler.add(new)
        if goals and rng.random() < 0.1:
            victim = rng.choice(list(goals))
            scheduler.remove(victim)
            del goals[victim]
        if rng.random() < 0.01:
            scheduler.pages.forget_prefixes()
        grants = step(scheduler, rng.randint(1, 24), memory)
        assert grants or not goals, "work is waiting, but none was scheduled"
        assert len(scheduler.running) <= most
        for each in grants:
            if not each.pending:
                each.tokens += rng.choices(range(3), k=rng.choice([1, 1, 4]))
            if len(each.tokens) >= goals[each]:
                scheduler.remove(each)
                del goals[each]
        if turn >= 100 and not goals:
            break
    scheduler.audit()
    assert not goals and scheduler.pages.held == 0


def test_a_common_prefix_that_arrives_together_is_computed_once():
    scheduler = Scheduler(Pages(64, SIZE, 64), 8)
    for arrival in range(4):
        scheduler.add(sequence([*range(20), 100 + arrival], arrival))
    assert list(step(scheduler, 100, {}).values()) == [21, 1, 1, 1]


def test_decoding_goes_before_a_long_prompt_within_one_budget():
    scheduler, memory = Scheduler(Pages(64, SIZE, 64), 8), {}
    scheduler.add(short := sequence([1, 2], 1))
    step(scheduler, 20, memory)
    short.tokens += [3, 4, 5]
    scheduler.add(long := sequence(range(100), 0))
    assert step(scheduler, 20, memory) == {short: 3, long: 17}


def test_prompts_keep_pace_with_a_batch_that_fills_the_budget():
    scheduler = Scheduler(Pages(1000, SIZE, 64), 64)
    for arrival in range(30):
        scheduler.add(sequence([arrival], arrival))
    for decoding in step(scheduler, 30, {}):
        decoding.tokens.append(0)
    scheduler.add(late := sequence(range(100, 200), 30))
    assert scheduler.schedule(20, most_prompt_rows=384)[late] == 60


def test_a_short_prompt_does_not_wait_behind_long_ones():
    scheduler, memory = Scheduler(Pages(1000, SIZE, 64), 8), {}
    first, second, short = sequence(range(900), 0), sequence(range(901), 1), sequence([7] * 5, 2)
    scheduler.add(first)
    scheduler.add(second)
    assert step(scheduler, 20, memory) == {first: 20}
    scheduler.add(short)
    assert step(scheduler, 20, memory) == {short: 5, first: 15}


def test_a_more_urgent_sequence_takes_the_place_of_a_running_one():
    scheduler, memory = Scheduler(Pages(64, SIZE, 64), 1), {}
    scheduler.add(patient := sequence(range(30), 0))
    step(scheduler, 8, memory)
    scheduler.add(urgent := sequence([7], 1, priority=-1))
    assert step(scheduler, 8, memory) == {urgent: 1}
    assert scheduler.waiting == [patient]


def test_touched_pages_are_reused_and_the_cache_is_bounded():
    pages, touched = Pages(1000, SIZE, idle_limit=5), set()
    for number in range(100):
        page = pages.take()
        touched.add(page)
        if number % 2:
            pages.publish(page, PrefixLink(bytes([number]), None, []))
        pages.release([page])
    assert len(touched) == 5
