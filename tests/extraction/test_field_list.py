import pytest

from ferrule.extraction.field_list import field_lines
from tests.support import record

DEFINITIONS = {"a/b c": {"type": "integer"}, "named": {"$anchor": "flag", "type": "boolean"}}


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        ({"$ref": "#/$defs/a~1b%20c"}, "integer"),
        ({"$ref": "#flag"}, "boolean"),
        ({"$ref": "#/allOf/0"}, "object"),
        ({"type": "INTEGER", "nullable": True}, "integer or null if the text does not say"),
        ({"type": "array", "items": [{"type": "string"}]}, "list of any value"),
    ],
)
def test_a_field_is_called_what_the_grammar_allows(field, kind):
    schema = record(a=field) | {"$defs": DEFINITIONS, "allOf": [{"type": "object"}]}
    assert field_lines(schema) == [f"- a ({kind})"]
