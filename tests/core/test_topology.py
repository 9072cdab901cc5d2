"""Thread counts and replicas' cores, on made-up machines."""

import os

import pytest

from ferrule.core import machine, topology


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    def pretend(allowed, files):
        monkeypatch.setattr(topology, "DEVICES", tmp_path)
        monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return pretend


def each_processor(name, values):
    return {f"system/cpu/cpu{processor}/{name}": value for processor, value in enumerate(values)}


def siblings(lists):
    return each_processor("topology/thread_siblings_list", lists)


def intel(fast, efficient):
    pairs = [f"{number // 2 * 2}-{number // 2 * 2 + 1}" for number in range(2 * fast)]
    return siblings(pairs) | {"cpu_atom/cpus": f"{2 * fast}-{2 * fast + efficient - 1}"}


# 14 cores with two hyperthreads each. The even ones are in one socket.
TWO_SOCKETS = siblings([f"{number % 14},{number % 14 + 14}" for number in range(28)]) | {
    f"system/node/node{node}/cpulist": ",".join(map(str, range(node, 28, 2))) for node in (0, 1)
}


@pytest.mark.parametrize(
    ("allowed", "files", "threads"),
    [
        (range(28), TWO_SOCKETS, 14),
        ([0, 1, 14, 15], TWO_SOCKETS, 2),
        (range(28), TWO_SOCKETS | {"cpu.max": "250000 100000"}, 3),
        (range(28), TWO_SOCKETS | {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        (range(32), intel(8, 16), 8),
        (range(12), intel(2, 8), 10),
        (range(16, 20), intel(8, 16), 4),
        (range(8), each_processor("cpu_capacity", [414] * 4 + [1024] * 4), 4),
        (range(8), each_processor("cpu_capacity", [870] * 4 + [1024] * 4), 8),
        (range(3), {"system/node/node1/cpulist": ""}, 3),
    ],
)
def test_one_thread_for_each_core_that_is_worth_one(pretend, allowed, files, threads):
    pretend(allowed, files)
    assert machine.usable_cores() == threads


@pytest.mark.parametrize("count", [2, 4, 6])
def test_a_replica_stays_on_one_node(pretend, count):
    pretend(range(28), TWO_SOCKETS)
    shares = [machine.share_of_cores(rank, count, 14 // count) for rank in range(count)]
    assert [len({processor % 2 for processor in share}) for share in shares] == [1] * count
    assert len({processor for share in shares for processor in share}) == 14 // count * 2 * count


def test_replicas_that_the_nodes_do_not_divide_get_equal_shares_or_none(pretend):
    pretend(range(28), TWO_SOCKETS)
    assert [len(machine.share_of_cores(rank, 3, 4)) for rank in range(3)] == [8, 8, 8]
    assert machine.share_of_cores(0, 3, 5) == []
