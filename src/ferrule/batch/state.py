"""OUTPUT.state: what an output was made from."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ferrule.batch.files import OutputFiles
from ferrule.core.errors import StartupError
from ferrule.core.types import Json

STATE_FORMAT = 3
UNRECORDED = "unrecorded"  # stands for any value
AFRESH = "choose another output, or --overwrite"


@dataclass(frozen=True, kw_only=True)
class State:
    format: int = STATE_FORMAT
    origin: Json  # must stay as it was
    method: Json  # must too, unless failed rows are being tried again
    defaults: Json = field(default_factory=dict)  # for options of reading and writing whose flags are left out
    # The SHA-256 of the workbook or Parquet file that may be replaced; None while it is being written.
    workbook: str | None = None

    def check_goes_on_as(self, now: State, output: Path, retries: bool) -> None:
        before, wanted = (
            self.origin | self.method,
            now.origin | ({} if retries else dict.fromkeys(self.method) | now.method),
        )
        if changed := [name for name, value in wanted.items() if before.get(name) not in (value, UNRECORDED)]:
            raise StartupError(
                f"The {changed[0].replace('_', ' ')} has changed since {output.name} was begun, "
                f"so it cannot be resumed; {AFRESH}."
            )

    def write(self, files: OutputFiles) -> None:
        files.create(path := files.state.resolve())
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".ferrule-", delete=False) as file:
            try:
                json.dump(asdict(self), file, indent=2)
                file.flush()
                os.fsync(file.fileno())
                shutil.copymode(path, file.name)
                os.replace(file.name, path)
            finally:
                Path(file.name).unlink(missing_ok=True)


def schema_digest(schema: Json) -> str:
    return hashlib.sha256(json.dumps(schema).encode()).hexdigest()


def read_state(path: Path) -> State:
    """As it is stored; `migrated` brings it up to date."""
    try:
        state = json.loads(path.read_bytes())
        if state["format"] > STATE_FORMAT:
            raise StartupError(f"{path} has format {state['format']}, from a later release; upgrade Ferrule.")
        parts = {name: state[name] | {} for name in ("origin", "method")}
        return State(
            format=state["format"], **parts, defaults=state.get("defaults", {}) | {}, workbook=state.get("workbook")
        )
    except (ValueError, LookupError, TypeError):
        raise StartupError(f"{path} is damaged; {AFRESH}.") from None


def is_state(path: Path) -> bool:
    try:
        read_state(path)
    except (StartupError, OSError):
        return False
    return True
