"""Builds the tokenizer whose tokens, merges and name a GGUF header holds."""

from __future__ import annotations

from collections.abc import Mapping

from gguf import TokenType
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ferrule.core.errors import first_line
from ferrule.core.types import Json
from ferrule.model.checkpoint import damaged
from ferrule.model.gguf.metadata import Metadata
from ferrule.model.gguf.pre_tokenizers import MISNAMED, PRE_TOKENIZERS, PreTokenizer
from ferrule.model.vocabulary import SPACE

_ADVICE = "name the original model with --tokenizer"
_ADDED = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# The converter keeps one of a model's end tokens, which is often not the one that ends a turn.
_ENDS = ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>"]
_ENDS += ["<|endoftext|>", "<|end_of_text|>", "<eos>"]


class GgufTokenizer:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata, self._keys = metadata, metadata.under("tokenizer.ggml")
        self._tokens = self._keys.items("tokens", str)
        self._types = self._keys.items("token_type", int, len(self._tokens))
        self._architecture, ends = metadata.text("general.architecture", ""), set(_ENDS)
        self._added = {  # some files call an end token an ordinary one
            text: token
            for token, (text, kind) in enumerate(zip(self._tokens, self._types, strict=True))
            if kind in _ADDED or (kind == TokenType.NORMAL and text in ends)
        }

    def end_ids(self) -> list[int]:
        stated = [self._id(role) for role in ("eos", "eot", "eom")]
        return [token for token in (*stated, *map(self._added.get, _ENDS)) if token is not None]

    def config(self) -> Json:
        """As tokenizer_config.json would have it."""
        ids = {name: self._id(role) for name, role in _ROLES.items()}
        keys, prefix = self._metadata, "tokenizer.chat_template"
        templates = [
            {"name": key.removeprefix(prefix).removeprefix(".") or "default", "template": keys.text(key)}
            for key in keys.values
            if key == prefix or key.startswith(f"{prefix}.")
        ]
        named = {name: self._tokens[token] for name, token in ids.items() if token is not None}
        return named | {"chat_template": templates}

    def build(self) -> Tokenizer:
        ids = {text: token for token, text in enumerate(self._tokens) if self._types[token] != TokenType.UNUSED}
        if len(ids) + self._types.count(TokenType.UNUSED) < len(self._tokens):
            raise damaged(self._keys.path, "its vocabulary holds a token twice")
        kind, adds_bos, strips = self._keys.text("model"), True, False
        if kind == "gpt2":
            name = self._keys.text("pre", "")
            named = PRE_TOKENIZERS.get(MISNAMED.get((self._architecture, name), name))
            if named is None:
                raise self._keys.unimplemented("pre", _ADVICE)
            tokenizer, adds_bos = self._byte_level(ids, named), named.adds_bos
        elif kind == "llama":
            tokenizer = self._sentencepiece(ids, self._merges_by_score(ids))
            strips = self._architecture == "phi3"
        elif kind == "gemma4":
            tokenizer = self._sentencepiece(ids, self._listed_merges())
        elif kind == "bert":
            tokenizer = self._wordpiece(ids)
        elif kind == "t5":
            tokenizer = self._unigram()
        else:
            raise self._keys.unimplemented("model", _ADVICE)
        tokenizer.add_tokens([self._added_token(text, token, strips) for text, token in self._added.items()])
        is_encoder = self._architecture == "bert"
        tokenizer.post_processor = self._encoder_wrapping() if is_encoder else self._wrapping(adds_bos)
        return tokenizer

    def _byte_level(self, ids: dict[str, int], named: PreTokenizer) -> Tokenizer:
        tokenizer = self._bpe(ids, self._listed_merges(), ignore_merges=named.ignores_merges)
        tokenizer.pre_tokenizer, tokenizer.decoder = named.build(), decoders.ByteLevel()
        if self._keys.get("normalizer.nfc", named.composes):
            tokenizer.normalizer = normalizers.NFC()
        return tokenizer

    def _sentencepiece(self, ids: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
        tokenizer = self._bpe(ids, merges, unk_token=self._unknown(), fuse_unk=True, byte_fallback=True)
        reading: list[normalizers.Normalizer] = [normalizers.Replace(" ", SPACE)]
        writing = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        if self._keys.get("add_space_prefix", True):
            writing.append(decoders.Strip(" ", left=1))
            # Older files do not say where the space goes. Mistral's template writes its own after [INST].
            scheme = self._keys.text("metaspace.prepend_scheme", "first" if "[INST]" in self._added else "")
            if scheme in ("first", "always", "never"):
                tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
            else:
                reading.append(normalizers.Prepend(SPACE))
        tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(reading), decoders.Sequence(writing)
        return tokenizer

    def _wordpiece(self, ids: dict[str, int]) -> Tokenizer:
        """The converter marks the pieces that begin a word, where WordPiece marks those that go on."""
        pieces = {
            text if text in self._added else text[1:] if text.startswith(SPACE) else f"##{text}": token
            for text, token in ids.items()
        }
        tokenizer = Tokenizer(models.WordPiece(pieces, unk_token=self._unknown() or "[UNK]"))
        is_cased = any(text != text.lower() for text in ids.keys() - self._added.keys())  # older files do not say
        lowercase = bool(self._keys.get("normalizer.lowercase", not is_cased))
        strip_accents = bool(self._keys.get("normalizer.strip_accents", lowercase))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        return tokenizer

    def _unigram(self) -> Tokenizer:
        scored = list(zip(self._tokens, self._keys.items("scores", float, len(self._tokens)), strict=True))
        try:
            tokenizer = Tokenizer(models.Unigram(scored, self._added.get(self._unknown() or "")))
            if table := self._keys.get("precompiled_charsmap"):
                tokenizer.normalizer = normalizers.Precompiled(bytes(table))
        except Exception as error:  # the library has no narrower type
            raise damaged(self._keys.path, f"its tokenizer is wrong: {first_line(error)}") from error
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        tokenizer.decoder = decoders.Metaspace()
        return tokenizer

    def _unknown(self) -> str | None:
        marked = (token for token in self._added.values() if self._types[token] == TokenType.UNKNOWN)
        token = next(marked, self._id("unknown"))
        return None if token is None else self._tokens[token]

    def _bpe(self, ids: dict[str, int], merges: list[tuple[str, str]], **options: object) -> Tokenizer:
        try:
            return Tokenizer(models.BPE(ids, merges, **options))
        except Exception as error:  # the library has no narrower type
            raise damaged(self._keys.path, f"its merges do not fit its tokens: {first_line(error)}") from error

    def _listed_merges(self) -> list[tuple[str, str]]:
        return [(left, right) for left, _, right in (each.partition(" ") for each in self._keys.items("merges", str))]

    def _merges_by_score(self, ids: Mapping[str, int]) -> list[tuple[str, str]]:
        """SentencePiece joins whichever two neighbours make the token with the best score."""
        scores = self._keys.items("scores", float, len(self._tokens))
        ordinary = (text for text, token in ids.items() if self._types[token] == TokenType.NORMAL)
        return [
            (text[:cut], text[cut:])
            for text in sorted(ordinary, key=lambda text: -scores[ids[text]])
            for cut in range(len(text) - 1, 0, -1)
            if text[:cut] in ids and text[cut:] in ids
        ]

    def _added_token(self, text: str, token: int, strips: bool) -> AddedToken:
        """Phi-3's chat tokens swallow the white space after them, which no key records."""
        rstrip = strips and text not in ("<unk>", "<s>", "<|endoftext|>")
        return AddedToken(text, special=self._types[token] != TokenType.USER_DEFINED, normalized=False, rstrip=rstrip)

    def _wrapping(self, adds_bos: bool) -> processors.TemplateProcessing:
        defaults = {"bos": adds_bos, "eos": False}
        ids = {role: self._id(role) for role, adds in defaults.items() if self._keys.get(f"add_{role}_token", adds)}
        if self._keys.text("model") == "gemma4":  # its first files deny it, and the model is lost without one
            ids["bos"] = self._id("bos")
        names = {role: self._tokens[token] for role, token in ids.items() if token is not None}
        parts = [part for part in ("bos", "$A", "eos") if part == "$A" or part in names]
        special = [{"id": role, "ids": [ids[role]], "tokens": [text]} for role, text in names.items()]
        return processors.TemplateProcessing(single=parts, special_tokens=special)

    def _encoder_wrapping(self) -> processors.PostProcessor:
        if {"[CLS]", "[SEP]"} <= self._added.keys():
            return processors.BertProcessing(("[SEP]", self._added["[SEP]"]), ("[CLS]", self._added["[CLS]"]))
        if {"<s>", "</s>"} <= self._added.keys():
            return processors.RobertaProcessing(("</s>", self._added["</s>"]), ("<s>", self._added["<s>"]))
        raise damaged(self._keys.path, "its vocabulary has no tokens to begin and end a text")

    def _id(self, role: str) -> int | None:
        key = f"{role}_token_id"
        if self._keys.get(key) is None:
            return None
        if (token := self._keys.count(key, least=0)) >= len(self._tokens):
            raise self._keys.wrong(key, f"one of its {len(self._tokens)} tokens")
        return token
