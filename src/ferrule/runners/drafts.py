"""Loads the model of `--speculative-model`."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.families.registry import read_architecture
from ferrule.model.opening import open_checkpoint
from ferrule.runners.loading import Model, load_model
from ferrule.runners.protocol import Runner

DRAFT_SEQUENCES = 4  # with more at once, guesses seldom pay
_CONTEXT = 1024


def load_draft_runner(settings: Settings, target: Model) -> Runner | None:
    if not (name := settings.speculative_model):
        return None
    if not settings.speculation:
        raise StartupError("--speculative-model cannot be combined with --no-speculation.")
    if target.runner.abilities.pooler or target.runner.abilities.encoder:
        raise StartupError(f"--speculative-model needs a model that only decodes, and {settings.model} has an encoder.")
    kernel = target.runner.kernel if settings.kernel and target.runner.device == "cpu" else None
    own = Settings(
        model=name,
        runner="cpu",
        kernel=kernel,
        threads=settings.threads,
        weight_cache=settings.weight_cache,
        max_num_seqs=DRAFT_SEQUENCES,
    )
    try:
        longest = read_architecture(open_checkpoint(name).config).context_length
        draft = load_model(replace(own, max_model_len=min(_CONTEXT, longest)))
    except StartupError as error:
        raise StartupError(f"--speculative-model {name} cannot be loaded: {error}") from None
    if draft.runner.abilities.pooler or draft.runner.states:
        raise StartupError(f"--speculative-model needs a decoder without recurrent layers, which {name} is not.")
    shared = min(draft.vocabulary.size, target.vocabulary.size)
    if draft.vocabulary.pieces[:shared] != target.vocabulary.pieces[:shared]:
        raise StartupError(
            f"--speculative-model {name} has another tokenizer than {settings.model}; use one of its family."
        )
    return draft.runner
