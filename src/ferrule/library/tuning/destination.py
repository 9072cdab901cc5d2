"""The output folder. What it held is replaced only once there is something to replace it with."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferrule.core.errors import StartupError
from ferrule.extraction.folder import ENCODER, FILES, MANIFEST, MODEL_LABELLED


class Destination:
    def __init__(self, name: str | os.PathLike[str], overwrites: bool) -> None:
        self.folder = Path(name).expanduser().absolute()
        if self.folder.exists() and not self.folder.is_dir():
            raise StartupError(f"{name} is a file; give a folder for the tuned model.")
        if not overwrites and (held := [each for each in FILES if (self.folder / each).exists()]):
            raise StartupError(f"{name} already holds {held[-1]}; choose another folder, or --overwrite.")

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder to write in, on the same disk."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".ferrule-", dir=self.folder) as staged:
                yield Path(staged)
        except OSError as error:
            raise StartupError(f"{self.folder} cannot be written ({error.strerror or error}).") from None

    def take(self, staged: Path) -> None:
        """The manifest goes first and comes last, so that a mixture of two runs never loads."""
        (self.folder / MANIFEST).unlink(missing_ok=True)
        for name in FILES:
            if (staged / name).exists():
                shutil.copymode(staged / MANIFEST, staged / name)  # PEFT lets only the owner read its weights
                (self.folder / name).parent.mkdir(exist_ok=True)
                (staged / name).replace(self.folder / name)
            elif name != MODEL_LABELLED:  # that may be among this run's examples
                (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            (self.folder / ENCODER).rmdir()  # if that has left it empty
