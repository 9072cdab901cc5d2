"""What a family tells a runner, and the operations that a runner offers a family."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeVar

from ferrule.core.errors import StartupError
from ferrule.core.types import Floats, Json


class Unimplemented(StartupError):
    """The model may be sound, but needs another runner."""


class Columns(Protocol):
    """Some columns of a buffer that has one row for each token of a step."""

    @property
    def width(self) -> int: ...

    def part(self, offset: int, width: int) -> Self: ...


C = TypeVar("C", bound=Columns)


class Recorder(Protocol[C]):
    """Each call adds an operation to the list that every step replays.

    A `module` is named as in the checkpoint, whose tensors are then `module.weight` and `module.bias`.
    """

    def buffer(self, name: str, width: int) -> C:
        """The same name and width give the same buffer, so layers share theirs."""

    def embed(self, module: str, out: C) -> None: ...

    def linear(
        self, source: C, modules: Mapping[str, int], out: C, *, bias: bool, add: bool = False, scale: float = 1
    ) -> None:
        """Writes `scale` times the modules' outputs side by side, or adds that. Each module comes with its width."""

    def rms_norm(self, source: C, module: str, width: int, epsilon: float, out: C) -> None:
        """Normalises each run of `width` columns by itself."""

    def scale(self, columns: C, factor: float) -> None: ...

    def swiglu(self, gate: C, up: C, out: C) -> None: ...

    def angles(self, frequencies: Floats, out: C) -> None:
        """The cosines and then the sines of each row's position times `frequencies`."""

    def rotate(self, heads: C, angles: C) -> None: ...

    def store_kv(self, keys: C, values: C, layer: int) -> None: ...

    def attend(self, queries: C, layer: int, window: int, out: C, scale: float | None) -> None:
        """A window of 0 sees everything. Without a scale, scores are divided by the root of a head's size."""

    def keep_output_rows(self, live: Sequence[C]) -> None:
        """From here on, only the rows whose logits are wanted are computed. `live` is what is still to be read."""

    def head(self, source: C, module: str, unread: tuple[str, ...]) -> None:
        """Comes last, and makes the logits. A tensor left over is an error, unless its name ends in `unread`."""


class KvShape(NamedTuple):
    layers: int
    heads: int
    head_dim: int


class Architecture(Protocol):
    """One checkpoint's config.json, as its family reads it."""

    @property
    def vocabulary_size(self) -> int: ...

    @property
    def context_length(self) -> int: ...

    @property
    def hidden_size(self) -> int: ...

    @property
    def kv_shape(self) -> KvShape: ...

    def record(self, ops: Recorder[C]) -> None: ...


@dataclass(frozen=True)
class Family:
    names: tuple[str, ...]  # its values of `architectures` and `model_type`
    read: Callable[[Json], Architecture]
