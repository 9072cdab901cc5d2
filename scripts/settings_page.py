"""Prints docs/settings.md from the settings' declarations."""

from __future__ import annotations

from ferrule.cli.flags import choices_of
from ferrule.core.setting_spec import Group, Spec, flag
from ferrule.core.settings import GROUPS, ServerSettings, WorkerSettings

INTRODUCTION = """\
<!-- To update: python scripts/settings_page.py > docs/settings.md -->

# Settings

Each setting is a flag of `ferrule serve` and `ferrule worker`. With underscores, the first name in its row is also an
argument of `LLM` and `AsyncLLM`: `--max-model-len 2048` is `LLM(max_model_len=2048)`. A switch that is on by default is
turned off by `--no-` before its name, as in `--no-speculation`, or by `False`.

In Python, `lora_modules` and `mm_processor_kwargs` are dicts, and a flag that takes several values is a list.
An `LLM` is one engine, so it has no replicas, and its queue has no limit unless you set one.

vLLM's and SGLang's spellings both work as flags. Besides those in the tables:

| Spelling | Means |
|---|---|
| `ferrule serve MODEL` | `--model MODEL` |
| `--disable-radix-cache` | `--no-enable-prefix-caching` |
| `--enable-trace` | `--otlp-traces-endpoint localhost:4317`, unless an endpoint is given |
| `--enable-chunked-prefill`, `--enable-metrics` and the like | Nothing, since they ask for what is so already |

Any other flag of theirs stops the launch by name.
"""
NOTES: dict[type[Group], str] = {
    ServerSettings: "`LLM` does not take these.",
    WorkerSettings: "Only [`ferrule worker`](scaling.md#nvidia-dynamo) takes these.",
}


def row(name: str, spec: Spec) -> str:
    spellings = [" ".join(filter(None, [flag(name), spec.metavar])), *spec.aliases]
    choices = ", ".join(f"`{choice}`" for choice in choices_of(name, spec))
    synonyms = " and ".join(f"`{other}` for `{choice}`" for other, choice in spec.synonyms.items())
    sentences = [spec.meaning, choices and f"One of {choices}", synonyms and f"The flag also takes {synonyms}"]
    sentences += [f"Give {spec.limit.wanted}"] if spec.limit else []
    cells = [", ".join(f"`{each}`" for each in spellings), spec.shown_default, ". ".join(filter(None, sentences))]
    return f"| {' | '.join(cells)} |"


def section(group: type[Group]) -> str:
    rows = (row(name, spec) for name, spec in group.specs().items())
    table = "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows])
    return "\n\n".join(filter(None, [f"## {group.title}", NOTES.get(group), table]))


if __name__ == "__main__":
    print(INTRODUCTION, "\n\n".join(map(section, (*GROUPS, ServerSettings, WorkerSettings))), sep="\n")
