import json
import random

import pytest

from ferrule.admission.quoting import MOST_CHARACTERS
from tests.constraints.harness import spec_of
from tests.support import record


@pytest.mark.parametrize("kind", [True, "any"])
@pytest.mark.parametrize("bounds", [{}, {"minLength": 10, "maxLength": 400}])
def test_the_longest_text_can_be_quoted(harness, kind, bounds):
    pieces = harness.vocabulary.decode(random.Random(0).choices(range(300, 40_000), k=20_000))
    words = pieces[:MOST_CHARACTERS].split()
    schema = record(q={"type": "string", "x-quote": kind, **bounds})
    compiled = harness.compile(spec_of(schema, quotable=(" ".join(words),)))
    assert harness.can_write(compiled, json.dumps({"q": " ".join(words[900:904])}, ensure_ascii=False))
