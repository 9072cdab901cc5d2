"""Files as people have them: whole, split, renamed, cut short or damaged."""

import shutil
import struct
import tracemalloc
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFEndian, GGUFReader

from ferrule import LLM, SamplingParams
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.gguf.header import read_header
from ferrule.model.gguf.names import choose
from ferrule.model.language import load_language
from ferrule.model.opening import open_checkpoint
from ferrule.runners.cpu.weights import Weights
from ferrule.runners.loading import load_model
from tests.model.gguf.files import CONVERTED, assert_as_converted, edited, floats, read, write

LLAMA = CONVERTED / "llama.gguf"


def load(path, **settings):
    return load_model(Settings(model=str(path), threads=1, **settings))


def test_the_header_is_read_as_the_gguf_package_reads_it():
    theirs = GGUFReader(LLAMA)
    with LLAMA.open("rb") as stream:
        ours = read_header(stream, LLAMA)
    assert ours.values == {key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    assert [(each.name, each.offset, each.size, each.shape) for each in ours.tensors] == [
        (each.name, each.data_offset, each.n_bytes, each.data.shape) for each in theirs.tensors
    ]


def test_the_library_chats_with_the_template_and_sampling_of_the_file(tmp_path):
    values = {"tokenizer.chat_template": "{{ messages[0].content }}b{{ eos_token }}", "general.sampling.top_k": 1}
    path = edited(tmp_path / "a.gguf", values | {"tokenizer.ggml.add_space_prefix": False})
    with LLM(str(path), threads=1) as llm:
        [chat] = llm.chat([{"role": "user", "content": "ac"}], SamplingParams(max_tokens=8))
        [greedy] = llm.generate({"prompt_token_ids": [1, 3, 2, 0]}, SamplingParams(max_tokens=8, temperature=0))
    assert list(chat.prompt_token_ids) == [1, 3, 2, 0]
    assert chat.outputs[0].token_ids == greedy.outputs[0].token_ids


def test_sampling_defaults_read_as_they_were_written(tmp_path):
    path = str(edited(tmp_path / "a.gguf", {"general.sampling.temp": 0.6, "general.sampling.penalty_repeat": 1.05}))
    defaults = load_language(open_checkpoint(path), Settings(model=path)).generation_config
    assert defaults == {"temperature": 0.6, "repetition_penalty": 1.05}


@pytest.mark.parametrize("name", ["sha256-0123", "Modèle 1 (copy).GGUF"])
def test_a_file_opens_under_any_name_and_whatever_lies_beside_it(tmp_path, name):
    for stray in ("config.json", "modules.json", "tokenizer.json"):
        (tmp_path / stray).write_text("{")
    assert_as_converted(shutil.copy(LLAMA, tmp_path / name))


@pytest.mark.parametrize("options", [{}, {"small_first_shard": True}])
def test_any_part_of_a_split_model_opens_all(tmp_path, options):
    edited(tmp_path / "a.gguf", split_max_tensors=12, **options)
    first, second, *_, last = sorted(tmp_path.iterdir())
    assert_as_converted(first)
    assert_as_converted(last)
    with pytest.raises(StartupError, match=r"is part 1 of \d of a model"):
        load(shutil.copy(first, tmp_path / "alone.gguf"))
    shutil.copy(last, second)
    with pytest.raises(StartupError, match=rf"{second.name} is part \d of"):
        load(first)
    second.unlink()
    with pytest.raises(StartupError, match=f"{second.name} is not a file"):
        load(first)


def test_a_folder_of_gguf_files_names_them(tmp_path):
    shutil.copy(LLAMA, tmp_path)
    with pytest.raises(StartupError, match=f"name one, such as {tmp_path}/llama.gguf"):
        load(tmp_path)


def test_only_the_cpu_runner_takes_gguf():
    with pytest.raises(StartupError, match="--runner is torch, and only the CPU runner reads GGUF"):
        load(LLAMA, runner="torch")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole, path = LLAMA.read_bytes(), tmp_path / "a.gguf"
    for length in [*range(40), *range(40, len(whole) - 32, 97)]:
        path.write_bytes(whole[:length])
        with pytest.raises(StartupError, match="cut short" if length >= 4 else "does not begin as a GGUF"):
            open_checkpoint(str(path))


def test_no_damage_to_the_header_gives_a_traceback_or_a_large_allocation(tmp_path):
    whole, path, rng = LLAMA.read_bytes(), tmp_path / "a.gguf", np.random.default_rng(0)
    header_bytes, refused = GGUFReader(LLAMA).data_offset, 0
    tracemalloc.start()
    for place in rng.integers(0, header_bytes, 200):
        path.write_bytes(whole[:place] + bytes([rng.choice([0, 1, 0x7F, 0xFF])]) + whole[place + 1 :])
        try:
            load(path, max_model_len=64)
        except StartupError as error:
            refused += 1
            assert "\n" not in str(error)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert refused > 100
    assert peak < 20 << 20


@pytest.mark.full
@pytest.mark.parametrize("source", sorted(path.stem for path in CONVERTED.glob("*.gguf")))
def test_no_wrong_size_gives_a_traceback_or_a_large_allocation(tmp_path, source):
    values, tensors = read(CONVERTED / f"{source}.gguf")
    sizes = [key for key, value in values.items() if type(value) is int and not key.startswith("general.")]
    tracemalloc.start()
    for key, wrong in product(sizes, (0, 3, 2**30)):
        with suppress(StartupError):
            load(write(tmp_path / "a.gguf", values | {key: wrong}, tensors), max_model_len=64)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 << 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html>", "does not begin as a GGUF"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1 of GGUF"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "claims a list of"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**60), "a length there is wrong"),
    ],
)
def test_what_is_no_gguf_file_is_named(tmp_path, content, message):
    (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(StartupError, match=message):
        load(tmp_path / "a.gguf")


def test_a_big_endian_file_is_named(tmp_path):
    with pytest.raises(StartupError, match="big-endian"):
        load(edited(tmp_path / "a.gguf", endianess=GGUFEndian.BIG))


@pytest.mark.parametrize(
    ("values", "tensors", "message"),
    [
        ({"llama.block_count": 2**30}, {}, "llama.block_count is 1073741824, where the number of its layers, 2"),
        ({"llama.embedding_length": 2**30}, {}, r"token_embd.weight has shape \(16, 32\)"),
        ({"llama.feed_forward_length": 2**30}, {}, r"ffn_down.weight has shape \(32, 12\), where its header"),
        ({"llama.attention.head_count": "4"}, {}, "llama.attention.head_count is '4'"),
        ({"llama.context_length": None}, {}, "lacks llama.context_length"),
        ({"tokenizer.ggml.eos_token_id": 16}, {}, "eos_token_id is 16"),
        ({"tokenizer.ggml.token_type": [1]}, {}, "a list of 16 int"),
        ({}, {"blk.1.ffn_up.weight": None}, "lack model.layers.1.mlp.up_proj.weight"),
        ({}, {"blk.1.ffn_up.weight": floats(11, 32)}, r"up_proj.weight has shape \(11, 32\), but the GGUF header"),
        ({}, {"rope_freqs.weight": floats(5)}, "rope_freqs.weight is not 6 positive numbers"),
        ({}, {"output.weight": (np.zeros((16, 110), np.uint8), GGMLQuantizationType.IQ3_S)}, "output.weight as IQ3_S"),
    ],
)
def test_an_inconsistent_file_is_refused_with_the_cause(tmp_path, values, tensors, message):
    with pytest.raises(StartupError, match=message):
        load(edited(tmp_path / "a.gguf", values, tensors))


def test_nothing_is_packed_before_a_missing_tensor_is_named(tmp_path, monkeypatch):
    monkeypatch.delattr(Weights, "_slabs")
    with pytest.raises(StartupError, match=r"lack model\.norm\.weight"):
        load(edited(tmp_path / "a.gguf", tensors={"output_norm.weight": None}))


REPOSITORY = ["README.md", "m-Q4_K_M.gguf", "m.Q4_K_S.gguf", "m-IQ4_NL.gguf", "m-BF16.gguf", "m-f16.gguf"]
REPOSITORY += ["mmproj-m-f16.gguf", "m-Q6_K.gguf", "m-UD-Q6_K.gguf", "m-Q5_0-00001-of-00002.gguf"]
REPOSITORY += ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("tag", "places"), [("q4_k_m", [1]), ("Q4_K_S", [2]), ("F16", [5]), ("m-Q6_K.gguf", [7]), ("Q8_0", [10, 11])]
)
def test_a_type_means_one_model_of_a_repository(tag, places):
    assert choose("a/b", tag, REPOSITORY) == [REPOSITORY[place] for place in places]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        ("Q4_K", "no Q4_K file; it has .*m-Q4_K_M.gguf"),
        ("Q4_NL", "no Q4_NL file"),
        ("Q6_K", "several Q6_K files.*m-Q6_K.gguf, m-UD-Q6_K.gguf"),
        ("Q5_0", "lacks m-Q5_0-00002-of-00002.gguf"),
    ],
)
def test_a_type_that_means_none_or_several_lists_them(tag, message):
    with pytest.raises(StartupError, match=message):
        choose("a/b", tag, REPOSITORY)
