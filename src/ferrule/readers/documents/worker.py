"""The child process that reads documents, since their libraries may crash, hang or take any amount of memory."""

from __future__ import annotations

import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ferrule.core.errors import first_line
from ferrule.readers.documents.content import Unreadable
from ferrule.readers.documents.reading import Reading
from ferrule.readers.documents.recognition import Recogniser


def main(parent: Connection[Any, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threads, seconds, *options = parent.recv()
    recogniser, owner = Recogniser(threads), os.getppid()
    parent.send(None)

    def tick() -> None:
        if os.getppid() != owner:
            sys.exit()
        signal.alarm(seconds)  # which ends this process even in native code

    while True:
        file, pages = parent.recv()
        tick()
        try:
            reading = Reading(file, tick)
            answer: object = reading.pictures(pages) if pages else reading.content(recogniser, *options)
        except Unreadable as why:
            answer = Unreadable(str(why))
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else first_line(error)
            answer = Unreadable(f"cannot be read ({cause})")
        signal.alarm(0)
        parent.send(answer)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
