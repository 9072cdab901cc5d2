"""For GGUF files of one model: token ids beside the original's, logits beside Transformers', and resident memory."""

from __future__ import annotations

import argparse
import unicodedata
from pathlib import Path
from random import Random

import numpy as np
import psutil
import torch
from tokenizers import Tokenizer

from benchmarks.servers import ferrule_command, running
from ferrule.bench.workloads import extract
from ferrule.core.machine import usable_cores
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.opening import open_checkpoint
from ferrule.model.reference import reference_model
from ferrule.runners.cpu.formats import FORMATS
from ferrule.runners.loading import Model, load_model
from ferrule.runners.protocol import Chunk

_PROSE = Path(__file__).parents[1] / "tests/runners/prose.txt"
_TEXTS = 20_000
_MARKS = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "'s",
    "'LL",
    "2024",
    "3.14",
    "e\u0301",
    "\u200d",
    "\ufeff",
    "👩‍🔬",
    "🇸🇪",
    '{"a": 1}',
]
_ALLOWANCE_BYTES = 300e6


def varied_texts(added: list[str]) -> list[str]:
    """Words, marks, added tokens, and runs of neighbouring characters from all of Unicode."""
    random, words = Random(0), _PROSE.read_text().split()
    assigned = [each for each in map(chr, range(0x20000)) if unicodedata.category(each) not in ("Cn", "Cs")]
    early = assigned[:12_000]  # most of the rest are Chinese and Korean

    def piece() -> str:
        if random.random() < 0.6:
            return random.choice(random.choice([words, _MARKS, _MARKS, added]))
        source = random.choice([early, assigned])
        start = random.randrange(len(source))
        return "".join(random.choices(source[start : start + 40], k=random.randint(1, 8)))

    return ["".join(piece() for _ in range(random.randint(1, 12))) for _ in range(_TEXTS)]


def compare_tokens(model: Model, original: Tokenizer) -> str:
    texts = varied_texts([each.content for each in original.get_added_tokens_decoder().values()])
    equal = sum(model.vocabulary.encode(text, True) == original.encode(text).ids for text in texts)
    return f"equal token ids for {equal:,} of {len(texts):,} texts"


def compare_logits(model: Model, file: str) -> str:
    tokens, runner = model.vocabulary.encode(_PROSE.read_text()), model.runner
    chunk = Chunk(tokens, 0, range(len(tokens) // runner.page_size + 1), range(len(tokens)))
    ours = torch.from_numpy(np.stack(runner.logits(runner.forward([chunk]), [None] * len(tokens))))
    reference = reference_model(open_checkpoint(file), Settings(), "generate")
    with torch.no_grad():
        exact = reference(torch.tensor([tokens])).logits[0]
        for module in reference.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(round_activations)
        rounded = reference(torch.tensor([tokens])).logits[0]
    return f"Ferrule: {distance(ours, exact)}\n  Transformers with rounded activations: {distance(rounded, exact)}"


def round_activations(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return torch.from_numpy(FORMATS["q8_0"].rounded_inputs(inputs[0][0].numpy())).float()[None]


def distance(logits: torch.Tensor, exact: torch.Tensor) -> str:
    p, q = exact.double().log_softmax(-1), logits.double().log_softmax(-1)
    same = int((logits.argmax(-1) == exact.argmax(-1)).sum())
    return f"mean KL {(p.exp() * (p - q)).sum(-1).mean():.4f}, the same best token at {same} of {len(exact)} positions"


def measure_memory(model: Model, file: str) -> str:
    with running(ferrule_command(file, usable_cores())) as (client, process):
        extract(client, Random(0), clients=4, documents=4)
        server = psutil.Process(process.pid)
        resident = sum(each.memory_info().rss for each in (server, *server.children()))
        kv = client.get("/server_info")["internal_states"][0]["touched_kv_pages"] * model.runner.page_bytes
    size = Path(file).stat().st_size
    sizes = {"file": size, "weights": model.runner.weight_bytes, "KV in use": kv, "resident": resident}
    sizes["bound"] = 1.15 * size + kv + _ALLOWANCE_BYTES
    return ", ".join(f"{name} {each / 1e6:.0f} MB" for name, each in sizes.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="what the files were made from")
    parser.add_argument("files", nargs="+", metavar="FILE")
    options = parser.parse_args()
    original = Tokenizer.from_file(str(Checkpoint(options.model).require("tokenizer.json")))
    for file in options.files:
        model = load_model(Settings(model=file))
        print(Path(file).name, flush=True)
        for line in (compare_tokens(model, original), compare_logits(model, file), measure_memory(model, file)):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
