"""`LLM.embed` against sentence-transformers, on the same cores: how close the embeddings are, and how fast."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np
import sentence_transformers
import torch

from ferrule import LLM
from ferrule.core.machine import usable_cores

SENTENCES = [
    "The lighthouse keeper rowed ashore for bread.",
    "Der Leuchtturmwärter ruderte an Land, um Brot zu holen.",
    "Le gardien du phare a ramé jusqu'à la côte.",
    "El farero remó hasta la orilla para comprar pan.",
    "Смотритель маяка поплыл на берег за хлебом.",  # noqa: RUF001
    "灯台守はパンを買いに岸へ漕いでいった。",
    "灯塔看守人划船上岸去买面包。",
    "جدف حارس المنارة إلى الشاطئ لشراء الخبز",
]
PROSE = Path(__file__).parents[1] / "tests/runners/prose.txt"


def passages(count: int, words: int) -> list[str]:
    """Of half to one and a half times this many words."""
    prose, rng = PROSE.read_text().split(), np.random.default_rng(words)
    lengths = rng.integers(words // 2, words * 3 // 2 + 1, count)
    return [" ".join(prose[rng.integers(len(prose) - length) :][:length]) for length in lengths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--quantization", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--cpu-time", action="store_true", help="with one thread, this is fair on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    theirs = sentence_transformers.SentenceTransformer(options.model, device="cpu")
    workloads = {
        "Sentences, one at a time": [[text] for text in SENTENCES + passages(56, 12)],
        "Sentences, all at once": [passages(256, 12)],
        "Paragraphs, all at once": [passages(64, 100)],
    }
    print("| Workload | Least cosine | Ferrule, texts/s | sentence-transformers | Ratio |\n|---|---|---|---|---|")
    with LLM(options.model, runner="cpu", quantization=options.quantization, threads=options.threads) as llm:
        for label, calls in workloads.items():
            seconds = []
            for _ in range(options.rounds):
                began = clock()
                results = [each for texts in calls for each in llm.embed(texts, truncate_prompt_tokens=-1)]
                between = clock()
                expected = np.concatenate([theirs.encode(texts, normalize_embeddings=True) for texts in calls])
                seconds.append((between - began, clock() - between))
            vectors = np.array([each.outputs.embedding for each in results])
            cosine = ((vectors * expected).sum(1) / np.linalg.norm(vectors, axis=1)).min()
            ours, peer = (len(vectors) / median(each) for each in zip(*seconds, strict=True))
            print(f"| {label} | {cosine:.5f} | {ours:.0f} | {peer:.0f} | **{ours / peer:.2f}x** |", flush=True)


if __name__ == "__main__":
    main()
