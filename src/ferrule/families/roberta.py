"""RoBERTa and XLM-RoBERTa: BERT with positions that begin after the padding token's id, and a head of their own."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import bert
from ferrule.families.blocks.config import unimplemented
from ferrule.families.blocks.encoder import ClassHead, Encoder
from ferrule.families.protocol import Family


def read(config: Json) -> Encoder:
    encoder, padding = bert.read(config), config.get("pad_token_id", 1)
    if not isinstance(padding, int) or not 0 <= padding < encoder.position_count - 1:
        raise unimplemented("pad_token_id", padding)
    if (head := encoder.class_head) and encoder.task == "classify":
        head = ClassHead("classifier.dense", "classifier.out_proj", head.classes)
    unread = (*encoder.unread, "lm_head.", "pooler.")
    return replace(encoder, prefix="roberta.", unread=unread, class_head=head, padding_token=padding)


FAMILY = Family(
    (*(name + head for name in ("Roberta", "XLMRoberta") for head in bert.HEADS), "roberta", "xlm-roberta"), read
)
