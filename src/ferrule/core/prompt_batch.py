"""How the completion routes tell several prompts from one."""

from __future__ import annotations


def is_batch(prompts: object) -> bool:
    """A single prompt may itself be a list, of token ids."""
    return isinstance(prompts, list) and bool(prompts) and isinstance(prompts[0], str | list)
