"""What a family tells a runner, and the operations that a runner offers a family."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from ferrule.core.errors import StartupError
from ferrule.core.types import Floats, Json
from ferrule.model.labels import PoolingTask


class Unimplemented(StartupError):
    """The model may be sound, but needs another runner."""


class Columns(Protocol):
    """Some columns of a buffer that has one row for each token of a step."""

    @property
    def width(self) -> int: ...

    def part(self, offset: int, width: int) -> Self: ...


C = TypeVar("C", bound=Columns)

Activation = Literal["silu", "gelu_tanh", "sigmoid", "identity"]
MOST_TAPS = 16  # of a convolution


class ExpertModules(NamedTuple):
    gate: str
    up: str
    down: str


class LongFrequencies(NamedTuple):
    """They serve at every position of a sequence that has more than `after` tokens."""

    after: int
    frequencies: Floats


class Memory(NamedTuple, Generic[C]):
    """The inputs of a linear recurrence. Several heads may share one head of queries and keys.

    A head's step is the softplus of its column in `steps` plus its bias. Each row first fades the head's memory by
    exp(-step * exp(log rate)). With `strengths`, its value then replaces the sigmoid's share of what its key recalls,
    which is the delta rule. Without them, the value is added, times the step.
    """

    queries: C
    keys: C
    values: C
    steps: C
    strengths: C | None
    log_rate_tensor: str  # this and the next two have one number for each head
    step_bias_tensor: str
    skip_tensor: str | None = None  # times the value, it is added to what is read
    step_limits: tuple[float, float] = (0, math.inf)


class Recorder(Protocol[C]):
    """Each call adds an operation to the list that every step replays.

    A `module` is named as in the checkpoint, whose tensors are then `module.weight` and `module.bias`.
    """

    def buffer(self, name: str, width: int) -> C:
        """The same name and width give the same buffer, so layers share theirs."""

    def embed(self, module: str, out: C, scale: float = 1) -> None:
        """A caller's vectors can stand in for tokens, unscaled, if the model has only one such table."""

    def scalar(self, tensor: str) -> float:
        """Reads a weight that is one number."""

    def add_positions(self, module: str, count: int, out: C) -> None:
        """Adds the embedding of each row's position, of which the module has `count`. For encoders only."""

    def add_token_types(self, module: str, count: int, out: C) -> None:
        """Likewise, of which text of a pair the row is in."""

    def linear(
        self, source: C, modules: Mapping[str, int], out: C, *, bias: bool, add: bool = False, scale: float = 1
    ) -> None:
        """Writes `scale` times the modules' outputs side by side, or adds that. Each module comes with its width."""

    def add_experts(
        self,
        source: C,
        router: str,
        experts: Sequence[ExpertModules],
        out: C,
        *,
        width: int,
        per_row: int,
        renormalize: bool,
        scale: float,
    ) -> None:
        """Adds `scale` times the results of the feed-forwards, gated by SiLU, that the router scores highest.

        They are weighted by the softmax of all the scores or, to `renormalize`, of their own.
        """

    def rms_norm(self, source: C, module: str | None, width: int, epsilon: float, out: C, offset: float = 0) -> None:
        """Normalises each run of `width` columns by itself. Its weights are the module's plus `offset`, or else 1."""

    def group_norm(self, columns: C, module: str, groups: int, epsilon: float) -> None:
        """An RMS norm of each group of columns by itself, with a weight for every column."""

    def layer_norm(self, source: C, module: str, epsilon: float, out: C, bias: bool = True) -> None: ...

    def scale(self, columns: C, factor: float) -> None: ...

    def scale_by_position(self, columns: C, span: int, factors: Sequence[float]) -> None:
        """There is a factor for each `span` positions."""

    def add(self, source: C, out: C, scale: float) -> None: ...

    def gelu(self, columns: C) -> None: ...

    def relu(self, columns: C) -> None: ...

    def tanh(self, columns: C) -> None: ...

    def gate(self, activation: Activation, gate: C, up: C, out: C) -> None:
        """Writes `up` times the activation of `gate`."""

    def unzip(self, source: C, width: int, first: C, second: C) -> None:
        """Deals the runs of `width` columns to `first` and `second` in turn."""

    def angles(
        self, frequencies: Floats, out: C, long: LongFrequencies | None = None, axes: Sequence[int] = ()
    ) -> None:
        """The cosines and then the sines of each row's position times `frequencies`.

        With `axes`, each frequency takes its own one of the three coordinates that an image's tokens have.
        """

    def rotate(self, heads: C, angles: C, head_dim: int) -> None:
        """Turns as many of each head's first columns as `angles` has."""

    def store_kv(self, keys: C, values: C, layer: int) -> None: ...

    def attend(self, queries: C, layer: int, window: int, out: C, scale: float | None, causal: bool = True) -> None:
        """Reads what `layer` has stored, which may be an earlier layer than the one that asks.

        A window of 0 sees everything, and without the causal mask a window reaches both ways. Without a scale, scores
        are divided by the root of a head's size.
        """

    def convolve(self, columns: C, module: str, layer: int, taps: int, *, bias: bool, silu: bool) -> None:
        """In place, each column by itself, over its row and the `taps - 1` before."""

    def recur(self, memory: Memory[C], layer: int, out: C) -> None:
        """Each row writes its values to the layer's memory under its keys, and then reads it by its queries."""

    def keep_output_rows(self, live: Sequence[C]) -> None:
        """From here on, only the rows whose logits are wanted are computed. `live` is what is still to be read."""

    def head(self, source: C, module: str, tied_to: str | None, cap: float | None, unread: tuple[str, ...]) -> None:
        """Comes last, and makes the logits, which a tanh keeps within `cap`. `tied_to` stands in for a missing module.

        A tensor left over is an error, unless its name ends in `unread`.
        """


class PagedKv(NamedTuple):
    """A layer's keys and values, which it keeps for each token."""

    heads: int
    head_dim: int
    window: int = 0  # no layer that reads them looks further back than this; 0 keeps them all


class Recurrent(NamedTuple):
    """What a layer keeps for a whole sequence: a convolution's last inputs, and for each head a matrix, if any."""

    channels: int
    taps: int
    heads: int = 0
    key_dim: int = 0
    value_dim: int = 0


# None for a layer that keeps nothing, such as one that reads another's keys and values.
LayerState = PagedKv | Recurrent | None


class Sizes(Protocol):
    @property
    def vocabulary_size(self) -> int: ...

    @property
    def context_length(self) -> int: ...

    @property
    def hidden_size(self) -> int: ...

    @property
    def layer_states(self) -> Sequence[LayerState]:
        """What each layer keeps from step to step. The operations name a layer by its place here."""


class Architecture(Sizes, Protocol):
    """One checkpoint's config.json, as its family reads it."""

    def record(self, ops: Recorder[C]) -> None: ...


@runtime_checkable
class EncoderArchitecture(Sizes, Protocol):
    """Likewise, of a model that reads a whole text at once and writes nothing."""

    @property
    def token_types(self) -> int: ...

    @property
    def task(self) -> PoolingTask: ...

    def positions(self, tokens: Sequence[int]) -> Sequence[int]:
        """Each token's row among the position embeddings."""

    def tensor_name(self, stored: str) -> str | None:
        """What `record` calls a tensor of the checkpoint, or None if nothing needs it."""

    def record(self, ops: Recorder[C]) -> C:
        """Returns each token's state, or its logits. Those of a whole text are read at its first token."""


@dataclass(frozen=True)
class Family:
    names: tuple[str, ...]  # its values of `architectures` and `model_type`
    read: Callable[[Json], Architecture | EncoderArchitecture]
