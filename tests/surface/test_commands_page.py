import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/commands_page.py"], text=True)
    assert (ROOT / "docs/commands.md").read_text() == page, "run the command in the page's first line"
