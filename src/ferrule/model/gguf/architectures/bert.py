"""BERT, and RoBERTa and XLM-RoBERTa, which the converter makes into it by dropping their first positions."""

from __future__ import annotations

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.model.gguf.contents import Contents, Translation

_POOLING_MODES = {1: "mean", 2: "cls", 3: "lasttoken"}
_MODULES = {
    "token_embd": "embeddings.word_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "position_embd": "embeddings.position_embeddings",
    "token_embd_norm": "embeddings.LayerNorm",
    "cls": "pooler.dense",
    "cls.output.weight": "classifier.weight",
    "cls.output.bias": "classifier.bias",
}
_IN_LAYER = {
    "attn_q": "attention.self.query",
    "attn_k": "attention.self.key",
    "attn_v": "attention.self.value",
    "attn_output": "attention.output.dense",
    "attn_output_norm": "attention.output.LayerNorm",
    "ffn_up": "intermediate.dense",
    "ffn_down": "output.dense",
    "layer_output_norm": "output.LayerNorm",
}


def read(contents: Contents) -> Translation:
    keys = contents.keys
    hidden_size, width = keys.count("embedding_length"), keys.count("feed_forward_length")
    contents.require("blk.0.ffn_down.weight", hidden_size, width)
    config = {
        "architectures": ["BertModel"],
        "model_type": "bert",
        "vocab_size": contents.vocabulary_size(hidden_size),
        "hidden_size": hidden_size,
        "intermediate_size": width,
        "num_hidden_layers": contents.layer_count(),
        "num_attention_heads": keys.count("attention.head_count"),
        "layer_norm_eps": keys.number("attention.layer_norm_epsilon"),
        "max_position_embeddings": contents.reshape("position_embd.weight", -1, hidden_size).shape[0],
        "type_vocab_size": contents.reshape("token_types.weight", -1, hidden_size).shape[0],
    }
    if "cls.output.weight" in contents.tensors:
        config |= _classifier(contents, hidden_size)
    elif mode := keys.count("pooling_type", 0, least=0):
        if mode not in _POOLING_MODES:
            raise keys.unimplemented("pooling_type")
        config["pooling_mode"] = _POOLING_MODES[mode]
    return Translation(config, contents.renamed(_MODULES, _IN_LAYER, "encoder.layer"))


def _classifier(contents: Contents, hidden_size: int) -> Json:
    keys = contents.keys
    if "cls.weight" not in contents.tensors:
        raise StartupError(f"{keys.path.name} lacks the pooler that its classifier reads; use the model's safetensors.")
    classes = contents.reshape("cls.output.weight", -1, hidden_size).shape[0]
    config: Json = {"architectures": ["BertForSequenceClassification"], "num_labels": classes}
    if keys.get("classifier.output_labels"):
        config["id2label"] = dict(enumerate(keys.items("classifier.output_labels", str, classes)))
    return config


READERS = {"bert": read}
