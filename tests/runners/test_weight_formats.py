"""Each format, from a file to the kernels, against its slow twin."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ferrule import StartupError, _native
from ferrule.core.settings import Settings
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.runners.cpu.formats import FORMATS, choose_format
from ferrule.runners.cpu.weights import Weights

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
    [(name, (stored, stored)) for name, each in FORMATS.items() for stored in each.sources]
    + [(name, ("bfloat16", "float16")) for name, each in FORMATS.items() if "float32" in each.sources],
)
def test_a_packed_matrix_holds_what_the_twin_says(tmp_path, kernel, name, dtypes):
    source, values = saved(tmp_path, dtypes)
    processor = _native.Processor(kernel, 1)
    matrix = Weights(source.tensors, processor, FORMATS[name]).matrix({"0": OUTPUTS, "1": OUTPUTS}, INPUTS)
    held = np.empty((INPUTS, 2 * OUTPUTS), np.float32)
    processor.multiply(matrix, np.eye(INPUTS, dtype=np.float32), held)
    assert np.allclose(held.T, FORMATS[name].rounded(values), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("dtypes", "settings", "chosen"),
    [
        (["bfloat16"], {}, "int8"),
        (["bfloat16"], {"quantization": "int8", "dtype": "float32"}, "int8"),
        (["bfloat16"], {"dtype": "float32"}, "bfloat16"),
        (["float16", "int64"], {"quantization": "none"}, "float16"),
        (["bfloat16", "float16"], {"quantization": "none"}, "float32"),
    ],
)
def test_the_settings_and_the_stored_types_choose_the_format(tmp_path, dtypes, settings, chosen):
    assert choose_format(saved(tmp_path, dtypes)[0], Settings(**settings)) is FORMATS[chosen]


def test_a_stored_type_that_no_format_packs_is_named(tmp_path):
    weights = Weights(saved(tmp_path, ["int8"])[0].tensors, _native.Processor("portable", 1), FORMATS["int8"])
    with pytest.raises(StartupError, match="stored as I8"):
        weights.matrix({"0": OUTPUTS}, INPUTS)
