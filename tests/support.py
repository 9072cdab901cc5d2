"""Models, servers and helpers that several test files use."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psutil
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from ferrule.core.settings import ServerSettings, Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.server.app import create_app
from ferrule.server.launch import quiet_config
from ferrule.serving.service import Service
from tests import quick

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
HUB_MODELS = (SMALL, EMBEDDER, CROSS_ENCODER)
CAT = 2644  # " cat"
EOS = 2
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)
    return value


def tokenizer_file(name="tokenizer.json"):
    """SmolLM2's, or in the quick tier a stand-in."""
    return quick.tokenizer_folder / name if quick.tokenizer_folder else Checkpoint(SMALL).require(name)


def llama_cpp_file(name):
    """One of the real templates and vocabularies in its folder `models`."""
    path = Path(os.environ.get("LLAMA_CPP", "")) / "models" / name
    if not path.is_file():
        pytest.skip(f"set LLAMA_CPP to a copy of llama.cpp's source, which has {name}")
    return path


def random_checkpoint(folder, family="Llama", dtype="float32", shard_size="1GB", **overrides):
    """Saves a small model with random weights and the tests' tokenizer, and returns it in float32."""
    import torch
    import transformers

    torch.manual_seed(0)
    shape = {"vocab_size": 49152, "hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 3}
    shape |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 512, "eos_token_id": EOS}
    config = getattr(transformers, f"{family}ForCausalLM").config_class(**shape | overrides)
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():  # the defaults would hide biases, norms and attention
            weight.normal_(1.0 if "norm" in name else 0.0, 0.2)
            weight.copy_(weight.to(getattr(torch, dtype)))
    weights = {name: weight.to(getattr(torch, dtype)) for name, weight in model.state_dict().items()}
    if config.tie_word_embeddings:
        del weights["lm_head.weight"]
    model.save_pretrained(folder, state_dict=weights, max_shard_size=shard_size)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tokenizer_file(name), folder / name)
    return model


def reference(model, kind="AutoModelForCausalLM", **options):
    """Transformers' own model, in float32."""
    import transformers

    return getattr(transformers, kind).from_pretrained(model, dtype="float32", **options).eval()


def greedy(model, count, **inputs):
    """The tokens that Transformers' `generate` adds."""
    import torch

    tensors = {name: value if torch.is_tensor(value) else torch.tensor([value]) for name, value in inputs.items()}
    tokens = model.generate(**tensors, max_new_tokens=count, do_sample=False)[0].tolist()
    if model.config.is_encoder_decoder:
        return tokens[len(inputs.get("decoder_input_ids", [0])) :]
    return tokens[tensors["input_ids"].shape[1] if "input_ids" in tensors else 0 :]


def random_adapter(folder, base, seed=0, spread=0.1, **options):
    """Saves a LoRA adapter with random weights, and returns PEFT's model with it."""
    import peft
    import torch

    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | options)
    model = peft.get_peft_model(reference(base), config).eval()
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_" in name:
                weight.normal_(0, spread)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def mean_kl(exact_logits, logits):
    import torch

    exact, ours = (torch.tensor(each).double().log_softmax(-1) for each in (exact_logits, logits))
    return (exact.exp() * (exact - ours)).sum(-1).mean().item()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def run_cli(*arguments, env=None):
    quick.skip_if_asked_for(HUB_MODELS, arguments)
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | (env or {}))


class Client:
    """Short ways to ask `self.http`."""

    def complete(self, **fields):
        return self.http.post("/v1/completions", json={"prompt": "The harbour was", "temperature": 0} | fields)

    def chat(self, text="Describe a lighthouse.", **fields):
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 16} | fields
        return self.http.post("/v1/chat/completions", json=body)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class ServerProcess(Client):
    """`ferrule serve` in a process of its own."""

    def __init__(self, *arguments, env=None, program=(sys.executable, "-m", "ferrule"), command="serve"):
        quick.skip_if_asked_for(HUB_MODELS, arguments)
        command = [*program, command, "--port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
        )
        self.stdout, self.stderr = [], []
        for pipe, lines in ((self.process.stdout, self.stdout), (self.process.stderr, self.stderr)):
            threading.Thread(target=lines.extend, args=[pipe], daemon=True).start()
        self.url = eventually(self._announced_url, 600)
        self.http = httpx.Client(base_url=self.url, timeout=120)

    def _announced_url(self):
        assert self.process.poll() is None, "".join(self.stderr)
        found = re.search(r"Serving on (\S+)", "".join(self.stderr))
        return found and found[1]

    def replicas(self):
        """Their processes, by rank until one is started again."""
        return sorted(psutil.Process(self.process.pid).children(), key=lambda child: child.create_time())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()


class ServerThread(Client):
    """A server on a real socket, in this process, so that a test can look at its engine."""

    def __init__(self, model=SMALL, server_settings=None, **settings):
        self.service = Service(Settings(model=str(model), **settings))
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address = self._socket.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}"
        self._server = uvicorn.Server(quiet_config(create_app(self.service, server_settings or ServerSettings())))
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()
        self.http = httpx.Client(base_url=self.url, timeout=120)

    def load(self):
        """Running and waiting sequences and held pages, after an audit of the pages."""
        scheduler = self.service.engine.scheduler

        def look():
            scheduler.audit()
            return len(scheduler.running), len(scheduler.waiting), scheduler.pages.held

        return self.service.engine.call(look).result(30)

    def wait_until_idle(self):
        eventually(lambda: self.load() == (0, 0, 0) and not self.service.jobs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self._server.should_exit = True
        self._thread.join(30)
        self.service.close()


def post_and_never_read(address, path, body, headers=""):
    """Returns the open socket."""
    link, data = socket.create_connection(address), json.dumps(body).encode()
    link.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {len(data)}\r\n\r\n".encode() + data)
    return link


def events(response):
    """The JSON events of a finished stream."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, done, rest = response.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(frame.partition("data: ")[2]) for frame in frames]


def first_choice(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    assert len(response.content) < 4096
    return response.json()["error"]


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


# Each branch must be told apart from each other one, which takes minutes.
SLOW_SCHEMA = {"oneOf": [{"type": "integer", "minimum": n, "multipleOf": n + 2} for n in range(1500)]}


def evidence_of(extraction):
    """As a server sends it."""
    sent = json.loads(json.dumps(extraction.as_json()))
    return {name: sent[name] for name in ("confidence", "calibrated", "fields", "values")}
