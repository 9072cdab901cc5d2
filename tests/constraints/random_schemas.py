"""Random schemas, random values to try them with, and a judge that shares nothing with the product."""

import itertools
from decimal import Decimal, localcontext

import jsonschema

NAMES = ["a", "b", "ab", 'q"', "é"]
PATTERNS = ["^a+$", "b", r"^\d{2,3}-\w$", r"^\S+\W$", "^(?!a).", "[é😀]", r"\bb\b", r'^["\\\n]+$', "^.{3}$"]
PATTERNS += ["(?<!a)b$"]
CONSTANTS = [None, True, False, 0, 1, -2.5, 10, "", "a", "ab", "é\n", [], [1, "a"], {"a": [True]}]


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    def children():
        return [child() for _ in range(rng.randint(1, 3))]

    def some(options, most=3):
        return rng.sample(options, rng.randint(1, most))

    def count():
        return rng.randint(0, 4)

    def bound():
        return rng.choice([-100, -1, 0, 0.25, 1, 7, 1000])

    by_type = {
        "string": {"minLength": count, "maxLength": count, "pattern": lambda: rng.choice(PATTERNS)}
        | {"format": lambda: rng.choice(["date", "time", "email", "uuid", "ipv6", "uri"])},
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": lambda: rng.choice([2, 97, 0.5, 0.25, 0.01])},
        "array": dict.fromkeys(["items", "contains", "unevaluatedItems"], child)
        | dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], count)
        | {"prefixItems": children, "uniqueItems": lambda: True},
        "object": dict.fromkeys(["additionalProperties", "propertyNames", "unevaluatedProperties"], child)
        | dict.fromkeys(["minProperties", "maxProperties"], count)
        | dict.fromkeys(["properties", "dependentSchemas"], lambda: {name: child() for name in some(NAMES)})
        | {"required": lambda: some(NAMES, 2), "patternProperties": lambda: {rng.choice(PATTERNS): child()}}
        | {"dependentRequired": lambda: {rng.choice(NAMES): some(NAMES, 2)}},
    }
    if depth < 0 or rng.random() < 0.1:
        return rng.choice(
            [True, False, {"type": ["boolean", "null"]}, {"type": "integer"}, {"enum": some(CONSTANTS, 5)}]
        )
    kind = rng.choice([*by_type, "object", "array"])
    schema = {keyword: by_type[kind][keyword]() for keyword in some(list(by_type[kind]), 3)}
    if rng.random() < 0.85:
        schema["type"] = "integer" if kind == "number" and rng.random() < 0.5 else kind
    if kind == "array" and rng.random() < 0.1:
        schema["items"] = {"$ref": "#"}
    logic = [{each: children} for each in ("anyOf", "oneOf", "allOf")] + [{"not": child}]
    logic.append(dict.fromkeys(["if", "then", "else"], child))
    if depth and rng.random() < 0.5:
        schema = (schema if rng.random() < 0.5 else {}) | {key: make() for key, make in rng.choice(logic).items()}
    return schema | ({"nullable": True} if rng.random() < 0.05 else {})


TEXTS = ["", "a", "b", "aa", "ab", "a b", "12-x", "é", "é\n", '"', "abc", "aaaab", "no!", 'q"']
TEXTS += ["2024-02-29", "10:30:00Z", "dana@corp.local", "::ffff:1.2.3.4", "https://pr-1--a.example.com/"]
NUMBERS = [0, 1, 2, 7, 10, -1, -100, 194, 1000, 1164, 0.25, -2.5, 19.99, 0.07, 3e-05, -0.5, 7.5, 1.5e22]


def random_value(rng, depth=2):
    kind = rng.choice(["text", "number", "word", *["array", "object", "object"] * bool(depth)])
    if kind == "array":
        return [random_value(rng, rng.randrange(depth)) for _ in range(rng.randint(0, 5))]
    if kind == "object":
        return {key: random_value(rng, rng.randrange(depth)) for key in rng.sample([*NAMES, "c"], rng.randint(0, 3))}
    return rng.choice({"text": TEXTS, "number": NUMBERS, "word": CONSTANTS}[kind])


def orderings(value):
    """The same value, with its keys in every order."""
    if isinstance(value, list):
        yield from map(list, itertools.product(*map(orderings, value)))
    elif isinstance(value, dict):
        for keys in itertools.permutations(value):
            for members in itertools.product(*(orderings(value[key]) for key in keys)):
                yield dict(zip(keys, members, strict=True))
    else:
        yield value


def _multiple_of(validator, step, value, schema):
    with localcontext(prec=1000):
        is_wrong = validator.is_type(value, "number") and Decimal(str(value)) % Decimal(str(step))
    return [jsonschema.ValidationError("no multiple")] if is_wrong else []


def _spelled_out(schema):
    if isinstance(schema, list):
        return list(map(_spelled_out, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _spelled_out(value) for key, value in schema.items() if key != "nullable"}
    return {"anyOf": [plain, {"type": "null"}]} if "nullable" in schema else plain


_FORMATS = jsonschema.FormatChecker(())
_FORMATS.checkers = dict(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
_FORMATS.checks("email")(lambda value: not isinstance(value, str) or "@" in value.strip("@"))
_FORMATS.checks("uri")(lambda value: not isinstance(value, str) or (":" in value and value[0].isalpha()))
_Judge = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"multipleOf": _multiple_of})


def judge(schema):
    return _Judge(_spelled_out(schema), format_checker=_FORMATS).is_valid
