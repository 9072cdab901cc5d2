"""What the docs show: their programs, and the flags, routes and Python names that they mention.

To record a release, run this file in its checkout with it installed, and save what it prints as released.json.
"""

import argparse
import dataclasses
import inspect
import json
import re
from pathlib import Path
from unittest import mock

import ferrule
from ferrule.cli import main
from ferrule.server import routes

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def programs(page):
    """Each with its language."""
    return [list(each) for each in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)]


def flags():
    """Each as "COMMAND --FLAG"."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        main([])
    (commands,) = parse.call_args.args[0]._subparsers._group_actions
    return {f"{name} {flag}" for name, parser in commands.choices.items() for flag in parser._option_string_actions}


def served():
    groups = (routes.OPEN, routes.CHANGING, routes.WORKING, routes.STORING, routes.OTHERS)
    return {f"{method} {route.path}" for group in groups for route in group for method in route.methods - {"HEAD"}}


def names():
    """Each as "NAME", "NAME MEMBER" or "NAME MEMBER ARGUMENT"."""
    found = set(ferrule.__all__)
    for name in ferrule.__all__:
        value = getattr(ferrule, name)
        members = {"()": value} if inspect.isfunction(value) or inspect.isclass(value) else {}
        if inspect.isclass(value) and not issubclass(value, Exception):
            members |= {each: member for each, member in vars(value).items() if not each.startswith("_")}
            members |= dict.fromkeys(getattr(value, "model_fields", ()))
            members |= (
                {each.name: None for each in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else {}
            )
        for member, function in members.items():
            found.add(f"{name} {member}")
            if inspect.isfunction(call := function.__init__ if inspect.isclass(function) else function):
                found |= {f"{name} {member} {argument}" for argument in inspect.signature(call).parameters}
    return found


if __name__ == "__main__":
    code = " ".join(each for page in PAGES for each in re.findall(r"```.*?```|`.*?`", page.read_text(), re.DOTALL))
    words = {"()", *re.findall(r"[\w-]+", code), *re.findall(r"/[\w/]*", code)}
    mentioned = {
        "programs": {str(page): found for page in PAGES if (found := programs(page))},
        "flags": sorted(each for each in flags() if each.split()[1] in words),
        "routes": sorted(each for each in served() if each.split()[1].partition("{")[0] in words),
        "names": sorted(each for each in names() if words.issuperset(each.split()[1:])),
    }
    print(json.dumps(mentioned, indent=1, ensure_ascii=False))
