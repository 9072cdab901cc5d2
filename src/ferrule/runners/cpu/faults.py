"""A fault in a pass on the CPU leaves nothing behind that the next pass does not write anew, so the engine goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ferrule.core.errors import first_line
from ferrule.runners.protocol import Chunk, StepFailed

T = TypeVar("T")


@contextmanager
def failing_the_step() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise StepFailed(f"The model could not compute this step: {first_line(error)}") from error


def blaming(run: Callable[[Sequence[Chunk]], T], chunks: Sequence[Chunk]) -> T:
    """If the pass fails, tries each chunk alone, so that only the requests at fault have to end."""
    try:
        with failing_the_step():
            return run(chunks)
    except StepFailed as failure:
        failure.culprits = [chunk for chunk in chunks if len(chunks) == 1 or _fails(run, chunk)]
        raise


def _fails(run: Callable[[Sequence[Chunk]], object], chunk: Chunk) -> bool:
    try:
        run([chunk])
    except Exception:
        return True
    return False
