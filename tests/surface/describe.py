"""The public surface as plain data, and the ways in which a later one can break a program written against it.

To record a release, run this file with that release installed, and save what it prints as VERSION.json.
"""

import argparse
import dataclasses
import inspect
import json
from unittest import mock

import ferrule
from ferrule.cli import main, serve
from ferrule.server.app import create_app

POSITIONAL = ("positional_only", "positional_or_keyword")


def describe_call(function):
    """Each parameter is "NAME KIND NEED"."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception with the built-in constructor
        return {}
    return {
        "is_async": inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        "parameters": [
            f"{each.name} {each.kind.name.lower()} {'required' if each.default is each.empty else 'optional'}"
            for each in parameters
        ],
        "defaults": {each.name: repr(each.default) for each in parameters if each.default is not each.empty},
    }


def describe_class(kind):
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "ferrule"]
    protocols = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__bool__", "__iter__", "__len__")
    names = {name for base in own for name in vars(base) if not name.startswith("_") or name in protocols}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names |= set(getattr(kind, "model_fields", ()))
    members = {name: getattr(kind, name, None) for name in sorted(names)}
    return describe_call(kind) | {
        "bases": [base.__name__ for base in kind.__mro__[1:-1] if base not in own or base.__name__ in ferrule.__all__],
        "attributes": [name for name, member in members.items() if not inspect.isroutine(member)],
        "methods": {name: describe_call(member) for name, member in members.items() if inspect.isroutine(member)},
    }


def describe_value(value):
    if inspect.isclass(value):
        return describe_class(value)
    return describe_call(value) if inspect.isroutine(value) else {}


def describe_names():
    return {name: describe_value(getattr(ferrule, name)) for name in ferrule.__all__}


def describe_command(parser):
    def argument(action):
        # `--column a --column b` keeps both only if the action gathers.
        repeats = isinstance(action, argparse._AppendAction)
        choices = action.choices and list(action.choices)
        return {"nargs": action.nargs, "required": action.required, "repeats": repeats, "choices": choices}

    return {
        "positionals": [argument(action) for action in parser._actions if not action.option_strings],
        "flags": {flag: argument(action) for action in parser._actions for flag in action.option_strings},
    }


def describe_commands():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        main([])
    root = parse.call_args.args[0]
    (commands,) = (action.choices for action in root._actions if isinstance(action, argparse._SubParsersAction))
    return {name: describe_command(parser) for name, parser in {"ferrule": root, **commands}.items()}


def describe_settings():
    defaults = dataclasses.asdict(serve.Settings())
    del defaults["data_parallel_rank"]  # set by the supervisor, never by a user
    return json.loads(json.dumps(defaults))


def describe_routes():
    routes = create_app(mock.Mock(), serve.ServerSettings()).routes
    return sorted(f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"})


def call_breaks(old, new):
    if "parameters" not in old:
        return
    if old["is_async"] != new.get("is_async"):
        yield "is no longer called in the same way"
    before, after = ([each.split() for each in call.get("parameters", ())] for call in (old, new))
    by_keyword = {name: need for name, kind, need in after if kind in ("positional_or_keyword", "keyword_only")}
    takes_any_keyword = any(kind == "var_keyword" for _, kind, _ in after)
    always_given = set()
    for place, (name, kind, need) in enumerate(before):
        new_name, new_kind, _ = after[place] if place < len(after) else (None, None, None)
        if kind == "positional_only" and new_kind not in POSITIONAL:
            yield f"{name} is no longer positional"
        if kind == "positional_or_keyword" and (new_name, new_kind) != (name, kind):
            yield f"{name} is gone or has moved"
        if kind == "keyword_only" and name not in by_keyword and not takes_any_keyword:
            yield f"{name} is gone"
        if need == "required":
            always_given.add(new_name if kind == "positional_only" else name)
    for name, kind, need in after:
        if need == "required" and not kind.startswith("var_") and name not in always_given:
            yield f"{name} is now required"
    for name, default in old["defaults"].items():
        if new.get("defaults", {}).get(name, default) != default:
            yield f"{name} no longer defaults to {default}"


def class_breaks(old, new):
    yield from call_breaks(old, new)
    for part in ("bases", "attributes", "methods"):
        yield from (f"{name} is gone from its {part}" for name in old.get(part, ()) if name not in new.get(part, ()))
    for name, method in old.get("methods", {}).items():
        yield from (f"{name}: {why}" for why in call_breaks(method, new.get("methods", {}).get(name, method)))


def command_breaks(old, new):
    before, after = (dict(enumerate(each["positionals"])) | each["flags"] for each in (old, new))
    for name, argument in after.items():
        if argument["required"] and not before.get(name, {}).get("required"):
            yield f"{name} is now required"
    for name, argument in before.items():
        if name not in after:
            yield f"{name} is gone"
        elif not _takes_as_much(argument, after[name]):
            yield f"{name} no longer takes all that it did"


def _takes_as_much(old, new):
    keeps_count = old["nargs"] == new["nargs"] or (old["nargs"], new["nargs"]) in ((None, "?"), (None, "+"), ("+", "*"))
    keeps_choices = not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"]))
    return keeps_count and keeps_choices and new["repeats"] >= old["repeats"]


if __name__ == "__main__":
    surface = {"names": describe_names(), "settings": describe_settings(), "commands": describe_commands()}
    print(json.dumps(surface | {"routes": describe_routes()}, indent=1))
