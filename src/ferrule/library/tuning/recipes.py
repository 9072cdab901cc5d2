"""The encoders that `tune` tries, and how it trains them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ferrule.core.errors import StartupError
from ferrule.core.settings import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from ferrule.model.opening import open_checkpoint

# By the encoder that reads the texts, from the fastest on.
LADDERS = {
    ENGLISH_ENCODER: (ENGLISH_ENCODER, "FacebookAI/roberta-base"),
    MULTILINGUAL_ENCODER: (MULTILINGUAL_ENCODER, "FacebookAI/xlm-roberta-base"),
}
_BASE_WIDTH = 768
_UNUSED_POSITIONS = 2  # RoBERTa's


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every setting of an encoder's training. The tuned folder keeps it."""

    encoder: str
    learning_rate: float = 2e-4
    head_learning_rate: float = 3e-3
    warm_up: float = 0.1  # a share of the steps
    passes: int = 16
    least_steps: int = 200
    most_steps: int = 1500
    batch_size: int = 8
    batch_tokens: int = 800  # long windows make smaller batches
    window: int = 192  # in tokens
    dropout: float = 0.1
    swapped_share: float = 0.2  # of the quotes, which another example's take the place of
    garbled_share: float = 0.05  # of the tokens, which random ones take the place of
    seed: int = 0

    def steps(self, per_pass: int) -> int:
        return min(max(self.passes * per_pass, self.least_steps), max(self.most_steps, per_pass))

    def gentler(self) -> Recipe:
        return replace(self, learning_rate=self.learning_rate / 2, head_learning_rate=self.head_learning_rate / 3)

    def continued(self, checkpoint: str) -> Recipe:
        """For a third as long again, and more gently."""
        return replace(
            self,
            encoder=checkpoint,
            learning_rate=self.learning_rate / 2,
            head_learning_rate=self.head_learning_rate / 2,
            passes=self.passes // 3,
            least_steps=self.least_steps // 3,
            most_steps=self.most_steps // 3,
        )


def recipe_for(encoder: str) -> Recipe:
    """It downloads the encoder. A wider one is upset by large steps."""
    checkpoint = open_checkpoint(encoder)
    if checkpoint.is_gguf:
        raise StartupError(f"{encoder} is a GGUF file, which cannot be trained; give --encoder the original model.")
    checkpoint.weight_files()
    if not (checkpoint.find("tokenizer.json") and checkpoint.find("tokenizer_config.json")):
        checkpoint.complete(with_code=False)
    recipe = Recipe(encoder=encoder)
    window = min(recipe.window, checkpoint.config.get("max_position_embeddings", math.inf) - _UNUSED_POSITIONS)
    is_wide = checkpoint.config.get("hidden_size", 0) >= _BASE_WIDTH
    return replace(recipe, window=window, learning_rate=8e-5 if is_wide else recipe.learning_rate)
