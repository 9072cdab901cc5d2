"""One name for each of a decoder's tensors, in whichever of Transformers' layouts it was saved."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from ferrule.model.tensors.source import Tensor, TensorSource

_HEAD, _EMBEDDINGS = "lm_head.weight", "model.embed_tokens.weight"
_TEXT_MODEL = re.compile(r"(model\.)?language_model\.(model\.)?|model\.text_model\.")
_EXPERT_RENAMES = {
    ".block_sparse_moe.": ".mlp.",
    ".mlp.router.layer.": ".mlp.gate.",
    ".mlp.router.": ".mlp.gate.",
    ".mlp.input_linear.weight": ".mlp.experts.gate_up_proj",
    ".mlp.output_linear.weight": ".mlp.experts.down_proj",
}
_NUMBERED = re.compile(r"(.+\.experts\.\d+\.)w([123])\.weight")
_NUMBERED_NAMES = {"1": "gate_proj", "2": "down_proj", "3": "up_proj"}
_STACKED = re.compile(r"(.+\.experts)\.(gate_up|gate|up|down)_proj(\.weight)?")
_COMPARED_BYTES = 4 << 20


def text_model_name(name: str) -> str:
    """What a tensor or module within a multimodal model would be called in the text model alone."""
    found = _TEXT_MODEL.match(name)
    if not found:
        return name
    rest = name[found.end() :]
    return rest if rest.startswith("lm_head") else f"model.{rest}"


def of_text_model(names: Collection[str]) -> list[str]:
    """Leaves out those of any vision or audio model."""
    is_multimodal = any(map(_TEXT_MODEL.match, names))
    return [name for name in names if not is_multimodal or _TEXT_MODEL.match(name) or name.startswith("lm_head")]


def with_standard_names(source: TensorSource) -> TensorSource:
    """Leaves out all but the text model, and gives each expert its own tensors."""
    stored = ((text_model_name(name), source.tensors[name]) for name in of_text_model(source.tensors))
    return replace(source, tensors={new: part for name, tensor in stored for new, part in _by_expert(name, tensor)})


def without_repeated_head(source: TensorSource) -> TensorSource:
    """For a config that ties the head to the embeddings. As in Transformers, a stored head that differs is kept."""
    head, embeddings = source.tensors.get(_HEAD), source.tensors.get(_EMBEDDINGS)
    if head is None or embeddings is None or not _have_equal_bytes(head, embeddings):
        return source
    return replace(source, tensors={name: each for name, each in source.tensors.items() if name != _HEAD})


def _by_expert(name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    for old, new in _EXPERT_RENAMES.items():
        name = name.replace(old, new)
    if numbered := _NUMBERED.fullmatch(name):
        name = f"{numbered[1]}{_NUMBERED_NAMES[numbered[2]]}.weight"
    stacked = _STACKED.fullmatch(name)
    kinds = stacked[2].split("_") if stacked else []
    if not stacked or len(tensor.shape) != 3 or not tensor.size or tensor.shape[1] % len(kinds):
        yield name, tensor
        return
    experts, outputs, inputs = tensor.shape
    shape, size = (outputs // len(kinds), inputs), tensor.size // (experts * len(kinds))
    names = (f"{stacked[1]}.{expert}.{kind}_proj.weight" for expert in range(experts) for kind in kinds)
    for index, each in enumerate(names):
        yield each, replace(tensor, offset=tensor.offset + index * size, shape=shape, size=size)


def _have_equal_bytes(one: Tensor, other: Tensor) -> bool:
    if (one.dtype, one.shape) != (other.dtype, other.shape) or len(one.shape) != 2 or not one.size:
        return False
    rows = one.shape[0]
    step = max(1, _COMPARED_BYTES * rows // one.size)
    spans = ((start, min(start + step, rows)) for start in range(0, rows, step))
    return all(one.rows(*span).tobytes() == other.rows(*span).tobytes() for span in spans)
