"""The time and memory that `ferrule extract` takes for a PDF, by its number of pages."""

from __future__ import annotations

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from reportlab.pdfgen.canvas import Canvas

FIELDS = "buyer?, price?: amount"
WORDS = "the goods shall be sent by road and each party keeps its own records of any claim within ten days".split()  # noqa: SIM905
LINES, WORDS_IN_A_LINE = 45, 16


def write_pdf(path: Path, pages: int) -> None:
    canvas, shuffler = Canvas(str(path)), random.Random(0)
    for page in range(pages):
        lines = [" ".join(shuffler.choices(WORDS, k=WORDS_IN_A_LINE)) for _ in range(LINES)]
        if page == pages // 2:
            lines[0] = "The buyer is Harbour Tools Ltd, and the price is $4,820.00."
        for number, line in enumerate(lines):
            canvas.drawString(60, 780 - 15 * number, line)
        canvas.showPage()
    canvas.save()


def measure(arguments: list[str]) -> str:
    """Its seconds, and the most megabytes that it and its children held together."""
    started, most = time.monotonic(), 0
    with psutil.Popen([sys.executable, "-m", "ferrule", "extract", *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                most = max(most, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The command failed.")
    return f"{time.monotonic() - started:.1f} | {most >> 20}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", nargs="+", type=int, default=[30, 300])
    print("| Pages | Seconds to read | MB | Seconds to read and extract | MB |")
    with tempfile.TemporaryDirectory() as work:
        for pages in parser.parse_args().pages:
            write_pdf(path := Path(work, "long.pdf"), pages)
            flags = ["--fields", FIELDS, str(path)]
            print(f"| {pages} | {measure([*flags, '--show-prompt'])} | {measure(flags)} |", flush=True)


if __name__ == "__main__":
    main()
