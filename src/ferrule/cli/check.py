"""`ferrule check`: tells whether a schema is accepted, without loading the model's weights."""

from __future__ import annotations

import argparse
from typing import Any

from ferrule.cli.common import SCHEMA_HELP, read_schema
from ferrule.core.settings import DEFAULT_MODEL, Settings


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schema", metavar="SCHEMA", help=f"{SCHEMA_HELP}; - is standard input")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="whose tokens to count (default %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the verdict as /v1/constraints/check gives it")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio
    import json

    from ferrule.admission.constraint_fields import ConstraintFields
    from ferrule.admission.gate import Gate
    from ferrule.admission.request_input import RequestInput
    from ferrule.admission.verdict import verdict_on
    from ferrule.model.language import load_language
    from ferrule.model.opening import open_checkpoint

    schema: Any = read_schema(options.schema)
    settings = Settings(model=options.model)
    language = load_language(open_checkpoint(settings.model), settings)
    gate = Gate(language, 0, settings)
    try:
        request_input = RequestInput(
            constraints=ConstraintFields(guided_json=schema), spelling={"guided_json": "the schema"}
        )
        verdict = asyncio.run(verdict_on(request_input, gate, language.vocabulary))
    finally:
        gate.compiler.close()
    if options.json:
        print(json.dumps(verdict, ensure_ascii=False))
    elif verdict["accepted"]:
        print(
            f"Accepted. The shortest document has {verdict['shortest_tokens']} tokens:\n{verdict['shortest_document']}"
        )
        for each in verdict["narrowed"]:
            print(f"Narrowed {each['keyword']} at {each['pointer']}: {each['loss']}")
    else:
        print(f"Refused. {verdict['reason']}")
    for warning in () if options.json else verdict["warnings"]:
        print(f"Warning at {warning['pointer']}: {warning['message']}")
    return 0 if verdict["accepted"] else 1
