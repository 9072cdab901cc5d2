import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys
from ferrule import LLM, FerruleError

def code(llm):
    return llm.extract("a 12", {"type": "string", "x-quote": True, "pattern": "^[0-9]{2}$"}, use_tqdm=False)[0]

llm = LLM(sys.argv[1], threads=2)
print("before", code(llm), flush=True)
if child := os.fork():
    print("after", os.waitpid(child, 0)[1], code(llm))
else:
    signal.alarm(60)
    try:
        code(llm)
    except FerruleError as error:
        print("refused", "fork" in str(error))
    llm.close()
    del llm
    print("own", code(LLM(sys.argv[1], threads=2)))
"""


@pytest.mark.full
def test_a_forked_child_is_told_and_harms_no_parent(tiny_model):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tiny_model], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["before 12", "refused True", "own 12", "after 0 12"], done.stderr
