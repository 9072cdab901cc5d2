"""Dynamo over etcd, with its frontend, a prefill worker and a decode worker each on a host of its own.

The hosts are network namespaces on one bridge, which has no way out. It needs `unshare`, `nsenter`, `ip` and `etcd`,
and a model that has been downloaded. The namespaces have no names, so they end with their processes.
"""

from __future__ import annotations

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
from prometheus_client.parser import text_string_to_metric_families

from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint

ADDRESSES = {"bridge": "10.77.0.1", "frontend": "10.77.0.2", "prefill": "10.77.0.3", "decode": "10.77.0.4"}
HOST_VARIABLES = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
TEXT = "Describe, as JSON, the keeper of the lighthouse on the northern rock. She is Ada Lowe, and she is 36 years old."
FIELDS = {"name": {"type": "string", "maxLength": 20}, "age": {"type": "integer"}}
PERSON = {"type": "object", "properties": FIELDS, "required": [*FIELDS], "additionalProperties": False}
STORY = {"guided_json": {"type": "string", "minLength": 5000}, "max_tokens": 4000}
CONSTRAINTS: list[Json] = [
    {"response_format": {"type": "json_schema", "json_schema": {"name": "keeper", "schema": PERSON}}},
    {"guided_json": PERSON, "temperature": 1, "seed": 7},
    {"guided_regex": "[A-Z][a-z]+ is [0-9]{2}"},
    {"guided_choice": ["Ada", "Bob"]},
    {"guided_grammar": 'root ::= "yes" | "no"'},
]


class Server:
    def __init__(self, address: str, model: str, process: subprocess.Popen[bytes]) -> None:
        headers = {"Authorization": f"Bearer {os.environ['FERRULE_API_KEY']}"}
        self.http = httpx.Client(base_url=f"http://{address}:8000", headers=headers, timeout=60, trust_env=False)
        self.model, self.process = model, process

    def body(self, text: str, **fields: object) -> Json:
        messages = [{"role": "user", "content": text}]
        return {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": 60} | fields

    def chat(self, text: str, **fields: object) -> httpx.Response:
        return self.http.post("/v1/chat/completions", json=self.body(text, **fields))

    def answer(self, text: str, **fields: object) -> tuple[str, str]:
        (choice,) = self.chat(text, **fields).raise_for_status().json()["choices"]
        return choice["message"]["content"], choice["finish_reason"]

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 40
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if condition():
                return
        time.sleep(0.1)
    raise SystemExit(f"Waited in vain for {what}.")


def require(holds: object, claim: str) -> None:
    print("yes:" if holds else "NO:", claim, flush=True)
    if not holds:
        raise SystemExit(1)


@contextmanager
def started(command: Sequence[str], log: Path, variables: Json | None = None) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | (variables or {}))
    try:
        yield process
    except BaseException:
        if end := log.read_text(errors="replace")[-600:]:
            print(f"The end of {log.name}:\n{end}", file=sys.stderr)
        raise
    finally:
        process.kill()
        process.wait()


def ip(*commands: str, within: Sequence[str] = ()) -> None:
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add_host(stack: ExitStack, name: str, folder: Path) -> list[str]:
    """Returns the words that run a command there."""
    holder = stack.enter_context(started(["unshare", "--net", "sleep", "infinity"], folder / f"{name}.host"))
    namespace = f"/proc/{holder.pid}/ns/net"
    wait_for(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"), "a namespace")
    within = ["nsenter", f"--net={namespace}"]
    ip(f"link add {name} type veth peer name eth0 netns {holder.pid}", f"link set {name} master bridge0 up")
    ip("link set lo up", f"address add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up", within=within)
    return within


def start_all(stack: ExitStack, model: str, etcd: str, folder: Path) -> dict[str, Server]:
    here = ADDRESSES["bridge"]
    ip("link set lo up", "link add bridge0 type bridge", f"address add {here}/24 dev bridge0", "link set bridge0 up")
    registry = f"http://{here}:2379"
    urls = ["--listen-client-urls", registry, "--advertise-client-urls", registry]
    stack.enter_context(started([etcd, "--data-dir", str(folder / "etcd"), *urls], folder / "etcd.log"))
    wait_for(lambda: httpx.get(f"{registry}/health", trust_env=False).is_success, "etcd")

    def ferrule(address: str, *words: str) -> list[str]:
        return [sys.executable, "-m", "ferrule", *words, model, "--threads", "1", "--host", address, "--port", "8000"]

    commands = {role: ferrule(ADDRESSES[role], "worker", "--role", role) for role in ("prefill", "decode")}
    commands["frontend"] = [sys.executable, "-m", "dynamo.frontend", "--http-host", ADDRESSES["frontend"]]
    commands["frontend"] += ["--http-port", "8000", "--router-mode", "kv"]
    alone = stack.enter_context(started(ferrule(here, "serve"), folder / "alone.log"))
    servers = {"alone": Server(here, model, alone)}
    for name, command in commands.items():
        variables = dict.fromkeys(HOST_VARIABLES, ADDRESSES[name]) | {"DYN_LOG": "warn", "DYN_SYSTEM_PORT": "8001"}
        variables |= {"DYN_DISCOVERY_BACKEND": "etcd", "ETCD_ENDPOINTS": registry}
        variables |= {"DYN_HTTP_PRE_COMMIT_ERROR_PEEK_MS": "15000"}
        within = add_host(stack, name, folder)
        process = stack.enter_context(started([*within, *command], folder / f"{name}.log", variables))
        servers[name] = Server(ADDRESSES[name], model, process)
    for name in ("alone", "frontend"):
        wait_for(lambda name=name: servers[name].chat("Hello", max_tokens=2).is_success, name)
    return servers


def compare(frontend: Server, alone: Server, decode: Server) -> None:
    for number, fields in enumerate(CONSTRAINTS):
        text, pages = f"{number}. {TEXT}", decode.metric("ferrule_handover_pages_total")
        answer = frontend.answer(text, **fields)
        was_handed_over = decode.metric("ferrule_handover_pages_total") > pages
        require(was_handed_over and answer == alone.answer(text, **fields), f"after a hand-over, as alone: {answer}")
    refused = frontend.chat(TEXT, guided_regex="(a", stream=True)
    require(refused.status_code == 400 and "regex" in refused.text, f"a bad regex is refused: {refused.text}")


def time_handover(frontend: Server, decode: Server, rounds: int) -> None:
    """The prefill worker has the prompt cached. The decode worker is asked with it cached too, and without."""
    text, names = TEXT * 34, ("ferrule_handover_pages_total", "vllm:prompt_tokens_total")

    def ask() -> tuple[float, float, float]:
        before = [decode.metric(name) for name in names]
        began = time.perf_counter()
        frontend.answer(text, max_tokens=2)
        seconds = time.perf_counter() - began
        pages, tokens = (decode.metric(name) - count for name, count in zip(names, before, strict=True))
        return seconds, pages, tokens

    first, _, tokens = ask()
    extra = []
    for _ in range(rounds):
        cached = ask()[0]
        decode.http.post("/reset_prefix_cache").raise_for_status()
        moved, pages, _ = ask()
        extra.append(moved - cached)
    config = Checkpoint(frontend.model).config
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    megabytes = pages * 16 * config["num_hidden_layers"] * config["num_key_value_heads"] * head_dim * 4 / 1e6
    print(f"A new prompt of {tokens:.0f} tokens is answered in {first:.2f} s.")
    print(f"Its {pages:.0f} pages, {megabytes:.1f} MB, add (ms):", ", ".join(f"{each * 1e3:.0f}" for each in extra))
    print(f"The median is {median(extra) * 1e3:.0f} ms, or {megabytes / median(extra):.0f} MB/s.")


def kill_workers(frontend: Server, prefill: Server, decode: Server) -> None:
    """Two answers are being written, and a third's prompt computed. The prefill worker dies, and then the other."""
    with ThreadPoolExecutor() as pool:
        streamed, whole = (pool.submit(frontend.chat, TEXT, **STORY, stream=each) for each in (True, False))
        wait_for(lambda: decode.metric("vllm:num_requests_running") == 2, "two answers")
        waiting = pool.submit(frontend.chat, "Who? " * 1500, guided_choice=["Ada", "Bob"])
        wait_for(lambda: prefill.metric("vllm:num_requests_running"), "a prompt")
        prefill.process.kill()
        reply = waiting.result()
        require(reply.is_server_error, f"a killed prefill worker's request gets an error: {reply.text}")
        require(decode.metric("vllm:num_requests_running") == 2, "the answers that it had handed over go on")
        decode.process.kill()
        require(whole.result().is_server_error, f"a killed decode worker's gets an error: {whole.result().text}")
        events = [json.loads(line[6:]) for line in streamed.result().text.splitlines() if line.startswith("data: {")]
        has_finished = any(choice.get("finish_reason") for each in events for choice in each.get("choices", ()))
        require("error" in events[-1] and not has_finished, f"and its stream ends with one: {events[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--etcd", default="etcd")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:  # so that this machine's own network is left as it is
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        command = [*unshare, sys.executable, "-m", "benchmarks.dynamo_hosts", "--isolated", *sys.argv[1:]]
        key = secrets.token_hex()  # another host needs one to empty a worker's cache
        os.execvpe("unshare", command, os.environ | {"HF_HUB_OFFLINE": "1", "FERRULE_API_KEY": key})
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        servers = start_all(stack, options.model, options.etcd, Path(folder))
        compare(servers["frontend"], servers["alone"], servers["decode"])
        time_handover(servers["frontend"], servers["decode"], options.rounds)
        kill_workers(servers["frontend"], servers["prefill"], servers["decode"])


if __name__ == "__main__":
    main()
