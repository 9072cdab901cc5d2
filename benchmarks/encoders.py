"""`LLM.embed` against ONNX Runtime and OpenVINO, in turns on the same cores: how fast, and how close to float32.

DATA is a folder of labelled tasks, as `benchmarks.quality` describes it. OpenVINO races if it is installed.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from benchmarks.real_work import labelled_rows
from ferrule import LLM
from ferrule.core.machine import usable_cores

Embed = Callable[[list[str]], np.ndarray]
Network = Callable[[dict[str, np.ndarray]], np.ndarray]

TOKENS_PER_BATCH = 512
REST_SECONDS = 0.3  # for the last one's threads to stop spinning


def on_onnx_runtime(file: Path) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(file, options)
    return lambda inputs: session.run(None, inputs)[0]


def on_openvino(file: Path) -> Network:
    import openvino

    compiled = openvino.compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": usable_cores()})
    return lambda inputs: compiled(inputs)[0]


def embedding_with(network: Network, tokenizer: Tokenizer, pooling: str) -> Embed:
    """In batches of like length, so that little is padding."""

    def embed(texts: list[str]) -> np.ndarray:
        left = sorted(
            enumerate(each.ids for each in tokenizer.encode_batch_fast(texts)), key=lambda each: -len(each[1])
        )
        vectors = {}
        while left:
            longest = len(left[0][1])
            batch, left = left[: (size := max(1, TOKENS_PER_BATCH // longest))], left[size:]
            ids = np.array([own + [0] * (longest - len(own)) for _, own in batch])
            mask = (np.arange(longest) < np.array([len(own) for _, own in batch])[:, None]).astype(np.int64)
            states = network({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
            pooled = states[:, 0] if pooling == "first" else np.einsum("btw,bt->bw", states, mask.astype(np.float32))
            vectors |= zip((index for index, _ in batch), pooled, strict=True)
        return np.stack([vectors[index] for index in range(len(texts))])

    return embed


def rate(embed: Embed, calls: list[list[str]]) -> float:
    time.sleep(REST_SECONDS)
    began = time.perf_counter()
    return sum(len(embed(texts)) for texts in calls) / (time.perf_counter() - began)


def least_cosine(these: np.ndarray, those: np.ndarray) -> float:
    return float(((these * those).sum(1) / np.linalg.norm(these, axis=1) / np.linalg.norm(those, axis=1)).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("onnx", type=Path, metavar="FLOAT32.onnx")
    add("onnx_int8", type=Path, metavar="INT8.onnx")
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    add("--pooling", choices=["mean", "first"], default="mean", help="as the model's files say")
    add("--texts", type=int, default=2000, help="short ones; the other workloads have a tenth and a twentieth as many")
    add("--rounds", type=int, default=5)
    options = parser.parse_args()
    short = [row["text"] for row in labelled_rows(options.data / "reservations")][: options.texts]
    longer = [row["text"][:400] for row in labelled_rows(options.data / "receipts")][: options.texts // 20]
    workloads = {"Short": [short], "Longer": [longer], "Singly": [[text] for text in short[: options.texts // 10]]}

    tokenizer = Tokenizer.from_pretrained(options.model)
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    networks = {"ONNX Runtime, int8": on_onnx_runtime(options.onnx_int8)}
    networks |= {"OpenVINO": on_openvino(options.onnx)} if find_spec("openvino") else {}
    checked = short[:200] + longer[:20]
    exact = embedding_with(on_onnx_runtime(options.onnx), tokenizer, options.pooling)(checked)
    with LLM(options.model) as llm:

        def ours(texts: list[str]) -> np.ndarray:
            return np.stack([each.outputs.data for each in llm.embed(texts, truncate_prompt_tokens=256)])

        rivals = {"Ferrule": ours} | {
            name: embedding_with(each, tokenizer, options.pooling) for name, each in networks.items()
        }
        cosines = {name: least_cosine(embed(checked), exact) for name, embed in rivals.items()}
        cells: dict[str, list[str]] = {name: [] for name in rivals}
        for calls in workloads.values():
            rounds = [{name: rate(embed, calls) for name, embed in rivals.items()} for _ in range(options.rounds)]
            for name in rivals:
                ratio = (
                    ""
                    if name == "Ferrule"
                    else f" (**{median(each['Ferrule'] / each[name] for each in rounds):.2f}x**)"
                )
                cells[name].append(f"{median(each[name] for each in rounds):,.0f}{ratio}")
    print("| |", " | ".join(workloads), "| Least cosine |\n|---|---|---|---|---|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} | {cosines[name]:.4f} |")


if __name__ == "__main__":
    main()
