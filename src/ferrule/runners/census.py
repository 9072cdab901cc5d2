"""Checks a checkpoint's tensors against its family's operations, by their names and shapes alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from ferrule.families.protocol import Architecture, EncoderArchitecture, ExpertModules, Memory, Unimplemented
from ferrule.model.tensors.inventory import Inventory
from ferrule.model.tensors.source import BLOCK_DTYPES, FLOAT_DTYPES, TensorSource


def check_tensors(architecture: Architecture | EncoderArchitecture, source: TensorSource) -> None:
    """Raises what loading would for a tensor that is missing, misshapen or left over."""
    tensors = source.tensors
    if isinstance(architecture, EncoderArchitecture):
        tensors = {own: tensor for name, tensor in tensors.items() if (own := architecture.tensor_name(name))}
    inventory = Inventory(tensors, FLOAT_DTYPES + BLOCK_DTYPES)
    architecture.record(cast(Any, _Census(inventory, architecture.vocabulary_size)))
    if isinstance(architecture, EncoderArchitecture) and (unused := inventory.unused()):
        raise Unimplemented(f"The weights hold {unused[0]}, which the CPU runner does not implement")


class _Columns(NamedTuple):
    width: int

    def part(self, offset: int, width: int) -> _Columns:
        return _Columns(width)


class _Census:
    """A `families.protocol.Recorder` that records nothing. It has only the operations that name weights."""

    def __init__(self, inventory: Inventory, vocabulary_size: int) -> None:
        self._inventory, self._vocabulary_size = inventory, vocabulary_size

    def __getattr__(self, operation: str) -> Callable[..., None]:
        return lambda *arguments, **options: None

    def buffer(self, name: str, width: int) -> _Columns:
        return _Columns(width)

    def embed(self, module: str, out: _Columns, scale: float = 1) -> None:
        self._take(module, self._vocabulary_size, out.width)

    def scalar(self, tensor: str) -> float:
        self._inventory.take(tensor, (1,))
        return 1

    def add_positions(self, module: str, count: int, out: _Columns) -> None:
        self._take(module, count, out.width)

    add_token_types = add_positions

    def linear(self, source: _Columns, modules: Mapping[str, int], out: _Columns, *, bias: bool, **_: object) -> None:
        for module, width in modules.items():
            self._take(module, width, source.width, bias=bias)

    def add_experts(
        self, source: _Columns, router: str, experts: Sequence[ExpertModules], out: _Columns, *, width: int, **_: object
    ) -> None:
        self._take(router, len(experts), source.width)
        for expert in experts:
            self._take(expert.gate, width, source.width)
            self._take(expert.up, width, source.width)
            self._take(expert.down, out.width, width)

    def rms_norm(self, source: _Columns, module: str | None, width: int, *_: object) -> None:
        if module:
            self._take(module, width)

    def group_norm(self, columns: _Columns, module: str, groups: int, epsilon: float) -> None:
        self._take(module, columns.width)

    def layer_norm(self, source: _Columns, module: str, epsilon: float, out: _Columns, bias: bool = True) -> None:
        self._take(module, source.width, bias=bias)

    def convolve(self, columns: _Columns, module: str, layer: int, taps: int, *, bias: bool, silu: bool) -> None:
        self._take(module, columns.width, 1, taps, bias=bias)

    def recur(self, memory: Memory[_Columns], layer: int, out: _Columns) -> None:
        for tensor in filter(None, (memory.log_rate_tensor, memory.step_bias_tensor, memory.skip_tensor)):
            self._inventory.take(tensor, (memory.steps.width,))

    def head(
        self, source: _Columns, module: str, tied_to: str | None, cap: float | None, unread: tuple[str, ...]
    ) -> None:
        if f"{module}.weight" in self._inventory or not tied_to:
            self._take(module, self._vocabulary_size, source.width)
        self._inventory.require_all_used(unread)

    def _take(self, module: str, *shape: int, bias: bool = False) -> None:
        self._inventory.take(f"{module}.weight", shape)
        if bias:
            self._inventory.take(f"{module}.bias", shape[:1])
