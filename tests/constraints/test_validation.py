"""The final check, where it differs from plain jsonschema."""

import json
import re

import jsonschema
import pytest

from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.validation import check


@pytest.mark.parametrize("version", ["2019-09", "2020-12"])
@pytest.mark.parametrize("closing", ["additionalProperties", "unevaluatedProperties"])
def test_patterns_are_ecmas_here_and_jsonschema_is_left_as_it_is(version, closing):
    schema = {"$schema": f"https://json-schema.org/draft/{version}/schema", closing: False}
    spec = Spec("json", json.dumps(schema | {"patternProperties": {r"^\p{L}$": {"pattern": r"^\p{Lu}"}}}))
    check(spec, '{"é": "É"}', None)
    for wrong in ('{"é": "é"}', '{"1": "É"}'):
        with pytest.raises(ConstraintError):
            check(spec, wrong, None)
    with pytest.raises(re.error):
        jsonschema.Draft202012Validator({"pattern": r"\p{L}"}).is_valid("a")
