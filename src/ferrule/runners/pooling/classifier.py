"""From the logits of a text, or of each of its tokens, to their classes' probabilities or to a score."""

from __future__ import annotations

from ferrule.core.errors import StartupError, brief
from ferrule.core.request import Pooling
from ferrule.core.types import Floats, Json
from ferrule.model.abilities import Pooler
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.labels import PoolingTask, read_labels
from ferrule.runners.pooling.activations import ACTIVATIONS
from ferrule.runners.pooling.options import named_prompts, saved_options


class Classifier:
    longest = None  # its files set no limit below the model's own

    def __init__(self, checkpoint: Checkpoint, config: Json, task: PoolingTask) -> None:
        labels, problem, options = read_labels(config), config.get("problem_type"), saved_options(checkpoint)
        tasks = (task, "score") if task == "classify" and len(labels) == 1 else (task,)
        self.pooler = Pooler(tasks=tasks, width=len(labels), labels=labels, prompts=named_prompts(options))
        stated = options.get("activation_fn") or (config.get("sentence_transformers") or {}).get("activation_fn")
        name = str(stated or config.get("sbert_ce_default_activation_function") or "").rpartition(".")[2]
        if name and name not in ACTIVATIONS:
            raise StartupError(f"{checkpoint.name} cannot be served: its activation_fn is {brief(name)}.")
        self._activates = name != "Identity" and (bool(name) or problem != "regression")
        usual = "Sigmoid" if len(labels) == 1 or problem == "multi_label_classification" else "Softmax"
        self._activation = ACTIVATIONS[usual if name in ("", "Identity") else name]

    def pool(self, logits: Floats, pooling: Pooling) -> Floats:
        activates = self._activates if pooling.activates is None else pooling.activates
        return self._activation(logits) if activates else logits
