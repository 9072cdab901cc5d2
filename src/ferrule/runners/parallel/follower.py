"""The process of each rank but the first. It makes the calls that rank 0 sends."""

from __future__ import annotations

import os
import shutil
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from ferrule.core.errors import first_line
from ferrule.families.protocol import Unimplemented

NEEDS_ANOTHER_RUNNER = 3  # an exit status


def last_words(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.error"


def _leave_with_rank_0(folder: Path) -> None:
    """On a thread of its own, since the main one may be waiting for a sum."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _follow(leader: Connection, folder: Path) -> None:
    from ferrule.runners.devices import choose_device  # not at the top, since PyTorch takes seconds
    from ferrule.runners.parallel.group import Group
    from ferrule.runners.parallel.rank import Rank

    launch = leader.recv()
    choose_device(launch.settings.device)
    leader.send(None)  # the imports are done and the device works, so rank 0 will not wait in vain at the meeting
    rank = Rank(launch, Group(launch.share, launch.settings.device, folder))
    leader.send(None)  # loaded
    while True:
        leader.send(rank.answer(*leader.recv()))


def main(rank: int, descriptor: int, folder: Path) -> None:
    leaving = threading.Thread(target=_leave_with_rank_0, args=[folder], daemon=True)
    leaving.start()
    status = 1
    try:
        _follow(Connection(descriptor), folder)
    except Exception as error:  # whatever it is, the ranks are now out of step
        leaving.join(0.2)  # the cause may be that rank 0 has gone
        last_words(folder, rank).write_text(first_line(error))
        if isinstance(error, Unimplemented):
            status = NEEDS_ANOTHER_RUNNER
    finally:
        os._exit(status)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
