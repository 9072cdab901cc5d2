"""A byte-level BPE that needs no download. It has SmolLM2's size, and its ids for ChatML, ASCII and " cat"."""

import json
import string
from itertools import chain, islice, product

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZE = 49152
CAT = 2644  # " cat"
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|unused_{n}|>" for n in range(14))]
TEMPLATE = (
    "{% for each in messages %}{{ '<|im_start|>' + each.role + '\n' + each.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SPACE = "Ġ"  # as byte-level BPE writes it


def _merged_tokens():
    """Each is an earlier token and one more character. JSON's marks merge too, so that tokens straddle its parts."""
    for length in range(1, 5):
        for letters in chain(product(string.ascii_lowercase, repeat=length), product('"{}[],:', repeat=length)):
            word = "".join(letters)
            yield from [word, SPACE + word] if length > 1 else [SPACE + word]


def save(folder):
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    merged = list(islice(_merged_tokens(), SIZE - len(tokens)))
    tokens += merged
    tokens.remove(SPACE + "cat")
    tokens.insert(CAT, SPACE + "cat")
    ids, merges = {token: place for place, token in enumerate(tokens)}, [(token[:-1], token[-1]) for token in merged]
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "GPT2Tokenizer", "chat_template": TEMPLATE, "unk_token": SPECIAL[0]}
    config |= {"bos_token": SPECIAL[1], "eos_token": SPECIAL[2], "pad_token": SPECIAL[2]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
