"""The kernels in csrc/. `csrc/runtime/program.h` and `csrc/runtime/sampling.h` describe each operation."""

import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ferrule.core.types import Floats, Mask

LANES: int

class Dtype(enum.Enum):
    int8 = 0
    bfloat16 = 1
    float16 = 2
    float32 = 3
    int8_rotated = 4
    int8_bounded = 5
    q8_0 = 6
    q4_0 = 7
    q4_1 = 8
    q5_0 = 9
    q5_1 = 10
    q4_k = 11
    q5_k = 12
    q6_k = 13
    iq4_nl = 14
    iq4_xs = 15
    q3_k = 16
    q2_k = 17
    mxfp4 = 18

class KvDtype(enum.Enum):
    float16 = 0
    float32 = 1
    k16v8 = 2

def kernels() -> list[str]: ...
def default_kernel() -> tuple[str, list[str]]: ...
def eight_bits(kernel: str) -> Dtype: ...
def packed_bytes(outputs: int, inputs: int, dtype: Dtype) -> int: ...
def kv_head_bytes(dim: int, dtype: KvDtype) -> int: ...
def state_bytes(shape: tuple[int, int, int, int, int]) -> int: ...
def log_sum_exp(logits: Floats, kernel: str | None = None) -> float: ...
def sample(
    logits: Floats,
    mask: Mask | None,
    temperature: float,
    top_k: int,
    top_p: float,
    min_p: float,
    key: int,
    kernel: str | None = None,
) -> int: ...

class Matrix:
    outputs: int
    def __init__(self, panels: NDArray[np.uint8], outputs: int, inputs: int, dtype: Dtype) -> None: ...

class Processor:
    def __init__(self, kernel: str, threads: int) -> None: ...
    def pack(self, source: NDArray[np.uint8], source_dtype: Dtype, dtype: Dtype, out: NDArray[np.uint8]) -> bool: ...
    def multiply(self, matrix: Matrix, rows: Floats, out: Floats, mask: Mask | None = None) -> None: ...

class Columns:
    width: int
    def part(self, offset: int, width: int) -> Columns: ...

class Adapter: ...

class Program:
    processor: Processor
    def __init__(self, processor: Processor) -> None: ...
    def place_kv(
        self,
        layer: int,
        pages: NDArray[np.uint8],
        offset: int,
        heads: int,
        dim: int,
        dtype: KvDtype,
        slides: bool = False,
    ) -> None: ...
    def place_state(self, layer: int, slots: Floats, offset: int, shape: tuple[int, int, int, int, int]) -> None: ...
    def buffer(self, width: int) -> Columns: ...
    def embed(self, table: Matrix, out: Columns, scale: float = 1) -> None: ...
    def add_rows(self, table: Floats, lookup: int, out: Columns) -> None: ...
    def layer_norm(self, source: Columns, weight: Floats, bias: Floats, epsilon: float, out: Columns) -> None: ...
    def rms_norm(self, source: Columns, weight: Floats, epsilon: float, out: Columns) -> None: ...
    def matmul(
        self,
        source: Columns,
        matrix: Matrix,
        bias: Floats | None,
        out: Columns,
        accumulate: bool = False,
        scale: float = 1,
    ) -> None: ...
    def adapt(self, source: Columns, out: Columns) -> int: ...
    def attach(self, adapter: Adapter, site: int, down: Matrix, up: Matrix, offset: int) -> None: ...
    def add_experts(
        self,
        source: Columns,
        scores: Columns,
        gate_up: tuple[Matrix, ...],
        down: tuple[Matrix, ...],
        out: Columns,
        per_row: int,
        renormalize: bool,
        scale: float,
    ) -> None: ...
    def scale(self, columns: Columns, factor: float) -> None: ...
    def scale_by_position(self, columns: Columns, span: int, factors: Sequence[float]) -> None: ...
    def add(self, source: Columns, out: Columns, scale: float) -> None: ...
    def gelu(self, columns: Columns) -> None: ...
    def relu(self, columns: Columns) -> None: ...
    def tanh(self, columns: Columns) -> None: ...
    def swiglu(self, gate: Columns, up: Columns, out: Columns) -> None: ...
    def geglu(self, gate: Columns, up: Columns, out: Columns) -> None: ...
    def angles(self, frequencies: Floats, out: Columns, axes: Sequence[int] = ()) -> None: ...
    def rotate(self, heads: Columns, angles: Columns, head_dim: int) -> None: ...
    def store_kv(self, keys: Columns, values: Columns, layer: int) -> None: ...
    def attend(
        self, queries: Columns, layer: int, window: int, out: Columns, scale: float | None = None, causal: bool = True
    ) -> None: ...
    def sigmoid_gate(self, gate: Columns, up: Columns, out: Columns) -> None: ...
    def linear_gate(self, gate: Columns, up: Columns, out: Columns) -> None: ...
    def unzip(self, source: Columns, width: int, first: Columns, second: Columns) -> None: ...
    def convolve(self, columns: Columns, layer: int, weights: Floats, bias: Floats, silu: bool) -> None: ...
    def recur(
        self,
        queries: Columns,
        keys: Columns,
        values: Columns,
        steps: Columns,
        strengths: Columns | None,
        layer: int,
        rates: Floats,
        step_bias: Floats,
        skip: Floats,
        least_step: float,
        most_step: float,
        out: Columns,
    ) -> None: ...
    def keep_output_rows(self, live: Sequence[Columns]) -> None: ...
    def run(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        tables: Sequence[int],
        pages: Sequence[int],
        outputs: Sequence[int],
        result: Columns,
        out: Floats,
        adapters: Sequence[Adapter | None] = (),
        vectors: Floats | None = None,
        lookups: Sequence[Sequence[int]] = (),
        window_pages: Sequence[int] = (),
        spans: Sequence[tuple[int, int, int]] = (),
        horizons: Sequence[int] = (),
        coordinates: Sequence[int] = (),
    ) -> None: ...
