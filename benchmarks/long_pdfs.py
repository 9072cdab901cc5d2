"""The time and memory that `ferrule extract` takes for a PDF, by its number of pages."""

from __future__ import annotations

import argparse
import random
import tempfile
from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

from benchmarks.extract_growth import measure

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", nargs="+", type=int, default=[30, 300])
    print("| Pages | Seconds to read | MB | Seconds to read and extract | MB |")
    with tempfile.TemporaryDirectory() as work:
        for pages in parser.parse_args().pages:
            write_pdf(path := Path(work, "long.pdf"), pages)
            flags = ["--fields", FIELDS, str(path)]
            figures = (*measure([*flags, "--show-prompt"]), *measure(flags))
            print("| {} | {:.1f} | {:.0f} | {:.1f} | {:.0f} |".format(pages, *figures), flush=True)


if __name__ == "__main__":
    main()
