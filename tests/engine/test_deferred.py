import queue
import threading
from functools import partial

from ferrule.engine import deferred


def test_callers_take_turns(monkeypatch):
    monkeypatch.setattr(deferred, "_THREADS", 1)
    work, all_are_in, done = deferred.DeferredWork(lambda caller: True), threading.Event(), queue.SimpleQueue()
    work.submit("first", all_are_in.wait)
    for caller in "aaaabb":
        work.submit(caller, partial(done.put, caller))
    all_are_in.set()
    assert "".join(done.get(timeout=30) for _ in range(6)) == "ababaa"
    work.close()
