"""How each byte-level tokenizer parts a text into words. A GGUF file holds only a name for that."""

from __future__ import annotations

from dataclasses import dataclass

from tokenizers import Regex, pre_tokenizers

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _plain_words(digits: int, letters: str = r"\p{L}") -> str:
    return rf"{_SUFFIX}|{_LEAD}[{letters}]+|\p{{N}}{{1,{digits}}}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: int, suffix: str = "") -> str:
    words = "|".join(word + suffix for word in _CASED_WORDS)
    return rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class PreTokenizer:
    """What the name in tokenizer.ggml.pre stands for. The last two hold unless the header says otherwise."""

    words: str | None = None  # a pattern, or None for GPT-2's
    splits_digits: bool = False
    ignores_merges: bool = False  # for a word that is a token
    composes: bool = False  # Unicode's NFC
    adds_bos: bool = False

    def build(self) -> pre_tokenizers.PreTokenizer:
        steps: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.Digits(individual_digits=True)] * self.splits_digits
        if self.words:
            steps.append(pre_tokenizers.Split(Regex(self.words), "isolated"))
        return pre_tokenizers.Sequence(
            [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not self.words)]
        )


PRE_TOKENIZERS = {
    name: pre_tokenizer
    for names, pre_tokenizer in {
        "gpt-2 roberta-bpe": PreTokenizer(),
        "smollm starcoder refact": PreTokenizer(splits_digits=True),
        "llama-bpe llama3 llama-v3 lfm2": PreTokenizer(_plain_words(3), ignores_merges=True, adds_bos=True),
        "smaug-bpe": PreTokenizer(_plain_words(3), ignores_merges=True),
        "dbrx": PreTokenizer(_plain_words(3)),
        "qwen2 deepseek-r1-qwen": PreTokenizer(_plain_words(1), composes=True),
        "qwen35": PreTokenizer(_plain_words(1, r"\p{L}\p{M}"), composes=True),
        "tekken pixtral": PreTokenizer(_cased_words(1), ignores_merges=True, adds_bos=True),
        "gpt-4o": PreTokenizer(_cased_words(3, f"{_SUFFIX}?")),
    }.items()
    for name in names.split()
}
# The converter names a tokenizer by its ids for one text, and so takes some architecture's for another.
MISNAMED = {("granitemoe", "refact"): "gpt-2"}
