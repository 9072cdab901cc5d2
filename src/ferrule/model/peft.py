"""Reads a LoRA adapter in PEFT's format, and refuses by name what it cannot apply exactly."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Collection, Mapping

import numpy as np
import regex

from ferrule.core.errors import StartupError, brief
from ferrule.core.request import Adapter
from ferrule.core.types import Floats, Json
from ferrule.model.abilities import AdapterHost, LowRank
from ferrule.model.checkpoint import Checkpoint, parse_json
from ferrule.model.tensors.names import of_text_model, text_model_name
from ferrule.model.tensors.safetensors_files import read_safetensors
from ferrule.model.tensors.source import FLOAT_DTYPES, Tensor

FILES = ("adapter_config.json", "adapter_model.safetensors")

_TENSOR_NAME = re.compile(r"(.+)\.lora_([AB])\.weight")
# The options that are applied, that `_check_kind` looks at, or that matter only in training. Any other must be off.
_KNOWN = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "peft_type", "bias", "init_lora_weights"),
    *("task_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out", "lora_dropout"),
    *("megatron_core", "qalora_group_size", "runtime_config", "eva_config", "ensure_weight_tying"),
}
# The other ways to initialise, such as PiSSA and Astra, change the base model's weights.
_KEEPS_THE_BASE = (None, True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
_PATTERN_SECONDS = 0.1


def read_adapter(name: str, path: str, host: AdapterHost, base_names: Collection[str], most_rank: int) -> Adapter:
    folder = Checkpoint(path, FILES)
    if missing := [each for each in FILES if not folder.find(each)]:
        raise StartupError(f"{path} has no {missing[0]}; save the adapter with PEFT's save_pretrained.")
    config = parse_json(folder.require(FILES[0]), dict)
    _check_kind(config)
    _check_base(config.get("base_model_name_or_path"), base_names)
    layers = {text_model_name(layer): layer for layer in host.shapes}  # with or without a vision model around it
    halves: dict[str, dict[str, Tensor]] = {}
    stored = read_safetensors([folder.require(FILES[1])]).tensors
    tensors = {name.removeprefix("base_model.model."): tensor for name, tensor in stored.items()}
    takes_text_only = all(layer in host.shapes for layer in layers)
    for short_name in of_text_model(tensors) if takes_text_only else tensors:
        tensor, found = tensors[short_name], _TENSOR_NAME.fullmatch(short_name)
        if not found or text_model_name(found[1]) not in layers:
            raise StartupError(f"The adapter's tensor {tensor.name} fits no layer that can be adapted in this model.")
        halves.setdefault(found[1], {})[found[2]] = tensor
    if not halves:
        raise StartupError(f"{FILES[1]} holds no tensor.")
    digest, updates = hashlib.sha256(), {}
    for layer in sorted(halves):
        own_name = layers[text_model_name(layer)]
        updates[own_name] = update = _update(layer, halves[layer], host.shapes[own_name], config, most_rank)
        for part in (f"{layer}:{len(update.down)}:".encode(), update.down.data, update.up.data):
            digest.update(part)
    return Adapter(name, path, digest.digest(), host.prepare(updates))


def _check_kind(config: Json) -> None:
    wrong = [name for name, value in config.items() if value and name not in _KNOWN]
    wrong += ["peft_type"] * (config.get("peft_type", "LORA") != "LORA")
    wrong += ["bias"] * (config.get("bias", "none") != "none")
    wrong += ["init_lora_weights"] * (config.get("init_lora_weights") not in _KEEPS_THE_BASE)
    if wrong:
        raise StartupError(f"The adapter sets {wrong[0]} to {brief(config[wrong[0]])}, which is not implemented.")


def _check_base(stated: object, names: Collection[str]) -> None:
    """A path on the machine that trained it says nothing here, so then the shapes alone decide."""
    if not isinstance(stated, str) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", stated):
        return
    if stated.split("/")[-1].lower() not in (part for name in names for part in re.split(r"/|--", name.lower())):
        raise StartupError(
            f"The adapter's base model is {stated}, and this is {next(iter(names))}; if they are one model, "
            f"clear base_model_name_or_path in {FILES[0]}."
        )


def _update(layer: str, halves: Mapping[str, Tensor], shape: tuple[int, int], config: Json, most_rank: int) -> LowRank:
    rank, alpha = _setting(config, "r", "rank_pattern", layer), _setting(config, "lora_alpha", "alpha_pattern", layer)
    if not 1 <= rank <= most_rank:
        raise StartupError(f"The adapter's rank is {rank}, and --max-lora-rank is {most_rank}.")
    matrices: list[Floats] = []
    for half, expected in (("A", (rank, shape[1])), ("B", (shape[0], rank))):
        tensor = halves.get(half)
        if tensor is None or tensor.dtype not in FLOAT_DTYPES:
            raise StartupError(f"The adapter lacks {layer}.lora_{half}.weight in bfloat16, float16 or float32.")
        if tensor.shape != expected:
            raise StartupError(
                f"{tensor.name} has shape {tensor.shape}, but this model at rank {rank} needs {expected}."
            )
        matrices.append(tensor.float_rows(0, tensor.shape[0]))
    with np.errstate(over="ignore", invalid="ignore"):
        update = LowRank(
            matrices[0], matrices[1] * np.float32(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))
        )
    if not all(np.isfinite(each).all() for each in update):
        raise StartupError(f"The adapter's weights for {layer} are not finite.")
    return update


def _setting(config: Json, name: str, patterns: str, layer: str) -> float:
    try:
        own = (
            value
            for pattern, value in (config.get(patterns) or {}).items()
            if regex.fullmatch(rf"(.*\.)?({pattern})", layer, timeout=_PATTERN_SECONDS)
        )
        value = next(own, config.get(name, 8))
    except (AttributeError, regex.error, TimeoutError):
        raise StartupError(f"{FILES[0]} has {brief(config[patterns])} for {patterns}; it needs patterns.") from None
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**31:
        raise StartupError(f"{FILES[0]} has {brief(value)} for {name}; it needs a number.")
    return value
