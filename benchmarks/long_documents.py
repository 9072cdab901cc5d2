"""The processor time that `extract` takes for 10 pages and for 100. On one thread, other programs hardly change it."""

from __future__ import annotations

import argparse
from itertools import count
from random import Random

import psutil
from pydantic import BaseModel, Field

from ferrule import LLM, Failure, Quote, QuotedDate
from ferrule.bench.workloads import booking


class Contract(BaseModel):
    number: Quote = Field(pattern=r"^CT-\d{5}$")
    signed: QuotedDate
    guest: Quote = Field(max_length=30)  # each part has some, so none is answered by the grammar alone


def document(pages: int, page_length: int) -> str:
    """Its number is on the first page and its date on the last. No part repeats, so the prefix cache is no help."""
    text, chance = f"Contract CT-{pages:05}.\n", Random(pages)
    for line in count(1):
        if len(text) >= pages * page_length:
            break
        text += f"Clause {line}: {booking(chance)[0]}\n"
    return f"{text}Signed on 13 January 2018."


def processor_seconds() -> float:
    """With those of the processes that compile grammars."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--page-length", type=int, default=800, help="in characters")
    parser.add_argument("--max-model-len", type=int, default=2048, help="so that 10 pages are read in parts too")
    options, seconds = parser.parse_args(), {}
    with LLM(options.model, max_model_len=options.max_model_len, threads=1) as llm:
        llm.extract(document(1, options.page_length), Contract, use_tqdm=False)
        for pages in (10, 100):
            text, began = document(pages, options.page_length), processor_seconds()
            (result,) = llm.extract(text, Contract, use_tqdm=False)
            seconds[pages] = processor_seconds() - began
            shown = result.reason if isinstance(result, Failure) else result
            print(f"{pages} pages, {len(text)} characters: {seconds[pages]:.1f} s, {shown}", flush=True)
    print(f"Ratio: {seconds[100] / seconds[10]:.1f}")


if __name__ == "__main__":
    main()
