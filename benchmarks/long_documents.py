"""The time that `extract` takes for a document of 10 pages, and for one of 100."""

from __future__ import annotations

import argparse
import time
from itertools import count
from random import Random

from pydantic import BaseModel, Field

from ferrule import LLM, Failure, Quote, QuotedDate
from ferrule.bench.workloads import booking


class Contract(BaseModel):
    number: Quote = Field(pattern=r"^CT-\d{5}$")
    signed: QuotedDate


def document(pages: int, page_length: int) -> str:
    """Its number is on the first page and its date on the last. No part repeats, so the prefix cache is no help."""
    text, chance = f"Contract CT-{pages:05}.\n", Random(pages)
    for line in count(1):
        if len(text) >= pages * page_length:
            break
        text += f"Clause {line}: {booking(chance)[0]}\n"
    return f"{text}Signed on 13 January 2018."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--page-length", type=int, default=800, help="in characters")
    parser.add_argument("--max-model-len", type=int, default=2048, help="so that 10 pages are read in parts too")
    options, seconds = parser.parse_args(), {}
    with LLM(options.model, max_model_len=options.max_model_len) as llm:
        llm.extract(document(1, options.page_length), Contract, use_tqdm=False)
        for pages in (10, 100):
            text, began = document(pages, options.page_length), time.perf_counter()
            (result,) = llm.extract(text, Contract, use_tqdm=False)
            seconds[pages] = time.perf_counter() - began
            shown = result.reason if isinstance(result, Failure) else result
            print(f"{pages} pages, {len(text)} characters: {seconds[pages]:.1f} s, {shown}", flush=True)
    print(f"Ratio: {seconds[100] / seconds[10]:.1f}")


if __name__ == "__main__":
    main()
