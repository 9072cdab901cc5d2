"""BERT, as an embedder or with a head that classifies texts or tokens."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families.blocks.config import architecture_name, count, number, require_neutral, unimplemented
from ferrule.families.blocks.encoder import ClassHead, Encoder
from ferrule.families.protocol import Family
from ferrule.model.labels import pooling_task, read_labels

_NEUTRAL: dict[str, tuple[object, ...]] = {
    "hidden_act": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
    "quantization_config": (),
    "auto_map": (),  # the model's own code may compute anything
}
HEADS = ("Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification")
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


def read(config: Json) -> Encoder:
    require_neutral(config, _NEUTRAL)
    hidden_size, heads = count(config, "hidden_size"), count(config, "num_attention_heads")
    if hidden_size % heads:
        raise unimplemented("num_attention_heads", heads)
    task = pooling_task(architecture_name(config))
    dense_module = "pooler.dense" if task == "classify" else None
    return Encoder(
        vocabulary_size=count(config, "vocab_size"),
        hidden_size=hidden_size,
        layers=count(config, "num_hidden_layers"),
        heads=heads,
        feed_forward_width=count(config, "intermediate_size"),
        position_count=count(config, "max_position_embeddings", 512),
        token_types=count(config, "type_vocab_size", 2),
        epsilon=number(config, "layer_norm_eps", 1e-12),
        prefix="bert.",
        unread=(*_BUFFERS, "cls.") if dense_module else (*_BUFFERS, "cls.", "pooler."),
        task=task,
        class_head=None if task == "embed" else ClassHead(dense_module, "classifier", len(read_labels(config))),
    )


FAMILY = Family((*(f"Bert{head}" for head in (*HEADS, "ForPreTraining")), "bert"), read)
