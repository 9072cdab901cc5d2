import socket

import pytest

from tests.support import ServerProcess, edit_json, refusal, run_cli


def one_line(*arguments, env=None):
    done = run_cli("serve", *arguments, env=env)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    return line


def test_the_flags_take_effect(tiny_model):
    flags = ["--served-model-name", "tiny", "--max-model-len", 64, "--threads", 1, "--max-num-seqs", 2]
    with ServerProcess(tiny_model, *flags, "--quantization", "none") as server:
        (card,) = server.http.get("/v1/models").json()["data"]
        assert (card["id"], card["max_model_len"]) == ("tiny", 64)
        reply = server.http.post("/v1/completions", json={"model": "tiny", "prompt": "Hi", "n": 5, "max_tokens": 4})
        assert len(reply.json()["choices"]) == 5
        assert "64" in refusal(server.http.post("/v1/completions", json={"prompt": [1] * 64}))["message"]
        assert "on 1 thread\n" in "".join(server.stderr)


def test_a_busy_port(tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in one_line(tiny_model, "--port", taken.getsockname()[1])


def test_a_missing_model(tmp_path):
    assert "is not a folder" in one_line(tmp_path / "absent", "--port", 0)
    assert "check the name" in one_line("nobody/nothing", "--port", 0, env={"HF_HUB_OFFLINE": "1"})


def test_an_unsupported_architecture(editable_model):
    edit_json(editable_model / "config.json", architectures=["MambaForCausalLM"])
    assert "lacks the architecture MambaForCausalLM" in one_line(editable_model, "--port", 0, "--runner", "cpu")


def test_a_damaged_weights_file(editable_model):
    (editable_model / "model.safetensors").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert "download it again" in one_line(editable_model, "--port", 0)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--threads", 0),
        ("--max-model-len", 10**6),
        ("--kv-cache-memory-bytes", 10**15),
        ("--kernel", "abacus"),
        ("--port", 70000),
        ("--quantization", "awq"),
    ],
)
@pytest.mark.full
def test_a_wrong_flag_is_named(tiny_model, flag, value):
    assert flag in one_line(tiny_model, "--port", 0, flag, value)
