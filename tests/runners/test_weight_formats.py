"""Each format, from a file to the kernels, against its slow twin."""

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ferrule import StartupError, _native
from ferrule.core.settings import Settings
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.model.tensors.source import FLOAT_DTYPES, Tensor, TensorSource
from ferrule.runners.cpu.formats import FORMATS, choose_formats
from ferrule.runners.cpu.recorder import CpuRecorder
from ferrule.runners.cpu.weights import Weights
from tests.kernels.twins import Bench

OUTPUTS, INPUTS = 21, 130  # neither fills its last panel or group


def saved(folder, dtypes):
    """A source with one matrix of each dtype, and their values stacked."""
    torch.manual_seed(0)
    tensors = {str(n): torch.randn(OUTPUTS, INPUTS).to(getattr(torch, dtype)) for n, dtype in enumerate(dtypes)}
    save_file(tensors, folder / "model.safetensors")
    return read_safetensors([folder / "model.safetensors"]), np.concatenate([each.float() for each in tensors.values()])


@pytest.mark.parametrize("kernel", _native.kernels())
@pytest.mark.parametrize(
    ("name", "dtypes"),
    [(name, (stored, stored)) for name, each in FORMATS.items() for stored in each.sources if stored in FLOAT_DTYPES]
    + [(name, ("bfloat16", "float16")) for name, each in FORMATS.items() if each.quantization == "int8"],
)
def test_a_packed_matrix_holds_what_the_twin_says(tmp_path, kernel, name, dtypes):
    source, values = saved(tmp_path, dtypes)
    processor = _native.Processor(kernel, 1)
    (matrix,) = Weights(source.tensors, processor, dict.fromkeys(FLOAT_DTYPES, FORMATS[name])).matrices(
        {"0": OUTPUTS, "1": OUTPUTS}, INPUTS
    )
    held, identity = np.empty((INPUTS, 2 * OUTPUTS), np.float32), np.eye(INPUTS, dtype=np.float32)
    processor.multiply(matrix, identity, held)
    expected = FORMATS[name].rounded_inputs(identity) @ FORMATS[name].rounded(values).T
    assert np.allclose(held, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("dtypes", "settings", "chosen"),
    [
        (["bfloat16"], {}, "int8"),
        (["bfloat16"], {"quantization": "int8", "dtype": "float32"}, "int8"),
        (["bfloat16"], {"dtype": "float32"}, "bfloat16"),
        (["float16", "int64"], {"quantization": "none"}, "float16"),
    ],
)
def test_the_settings_and_the_stored_types_choose_the_format(dtypes, settings, chosen):
    assert choose_formats(Settings(**settings), "portable")[dtypes[0]] is FORMATS[chosen]


def mixed(folder, dtypes):
    """A GGUF file's tensors: a layer of each type with its bias. Also the layers' values."""
    rng, tensors = np.random.default_rng(0), {}
    path = folder / "model.gguf"
    with path.open("wb") as file:
        for number, dtype in enumerate(dtypes):
            for kind, stored, shape in (("weight", dtype, (OUTPUTS, 64)), ("bias", "float32", (OUTPUTS,))):
                values, name = rng.standard_normal(shape, np.float32), f"{number}.{kind}"
                is_float = stored in FLOAT_DTYPES
                raw = (
                    values.astype(stored)
                    if is_float
                    else gguf.quantize(values, gguf.GGMLQuantizationType[stored.upper()])
                )
                tensors[name] = Tensor(name, path, file.tell(), stored, shape, raw.nbytes)
                file.write(raw.tobytes())
    return TensorSource([path], tensors), {name: each.float_rows(0, OUTPUTS) for name, each in tensors.items()}


def test_one_linear_stacks_tensors_of_different_types(tmp_path):
    dtypes = ["q4_0", "q4_0", "q8_0", "float16", "q5_1"]
    source, values = mixed(tmp_path, dtypes)
    weights = Weights(
        source.tensors, _native.Processor("portable", 1), choose_formats(Settings(quantization="none"), "portable")
    )
    rows = np.random.default_rng(1).standard_normal((3, 64), np.float32)
    bench = Bench(_native.kernels()[0], rows)
    out, modules = bench.program.buffer(OUTPUTS * len(dtypes)), dict.fromkeys("01234", OUTPUTS)
    CpuRecorder(bench.program, weights, None, 0).linear(bench.source, modules, out, bias=True)
    expected = [
        FORMATS[dtype].rounded_inputs(rows) @ values[f"{number}.weight"].T + values[f"{number}.bias"].T
        for number, dtype in enumerate(dtypes)
    ]
    assert np.allclose(bench.run(out), np.hstack(expected), atol=1e-4)


@pytest.mark.parametrize("kernel", _native.kernels())
def test_eight_bits_are_in_the_kernels_faster_format_and_leave_blocks_alone(kernel):
    formats = choose_formats(Settings(quantization="int8"), kernel)
    without_dot_products = {"avx2": "int8_bounded", "avx512bw": "int8_bounded", "neon": "int8", "portable": "int8"}
    assert formats["float16"] is FORMATS[without_dot_products.get(kernel, "int8_rotated")]
    assert formats["q4_k"] is FORMATS["q4_k"]


def test_a_stored_type_that_no_format_packs_is_named(tmp_path):
    source = saved(tmp_path, ["int8"])[0]
    weights = Weights(
        source.tensors, _native.Processor("portable", 1), choose_formats(Settings(quantization="none"), "portable")
    )
    with pytest.raises(StartupError, match="stored as I8"):
        weights.matrix("0", OUTPUTS, INPUTS)
