"""The outline of an answer: text, special tokens and JSON documents, in sequences, choices and loops."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.constraints.regex import terms
from ferrule.constraints.regex.terms import Term
from ferrule.constraints.schema.filler import Filler


@dataclass(frozen=True)
class Text:
    term: Term
    prose: bool = False  # free text, which is no less valid for being cut


@dataclass(frozen=True)
class Token:
    id: int


@dataclass(frozen=True, eq=False)
class Document:
    filler: Filler
    gap: Term | None  # what may stand between its tokens, beside the filler's own space


@dataclass(frozen=True)
class FreeForm:
    """A Lark grammar, which only llguidance can follow. An outline that has one cannot be closed."""

    lark: str


@dataclass(frozen=True, eq=False)
class Chain:
    parts: tuple[Outline, ...]


@dataclass(frozen=True, eq=False)
class Choice:
    parts: tuple[Outline, ...]


@dataclass(frozen=True, eq=False)
class Loop:
    part: Outline


Outline = Text | Token | Document | FreeForm | Chain | Choice | Loop
NOTHING_MORE = Text(terms.EMPTY)

# llguidance's lexer is greedy and never backs up, so neighbouring texts must become one lexeme.


def chain(*parts: Outline) -> Outline:
    merged: list[Outline] = []
    for part in (each for whole in parts for each in (whole.parts if isinstance(whole, Chain) else (whole,))):
        if isinstance(part, Text) and merged and isinstance(last := merged[-1], Text):
            merged[-1] = Text(terms.chain(last.term, part.term), last.prose or part.prose)
        elif part != NOTHING_MORE:
            merged.append(part)
    return Chain(tuple(merged)) if len(merged) > 1 else next(iter(merged), NOTHING_MORE)


def choice(*parts: Outline) -> Outline:
    texts = [part for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return Text(terms.either(*(text.term for text in texts)), any(text.prose for text in texts))
    return Choice(parts) if len(parts) > 1 else parts[0]


def loop(part: Outline) -> Outline:
    return Text(terms.repeat(part.term), part.prose) if isinstance(part, Text) else Loop(part)


def can_close(outline: Outline) -> bool:
    if isinstance(outline, Chain | Choice):
        return all(map(can_close, outline.parts))
    return can_close(outline.part) if isinstance(outline, Loop) else not isinstance(outline, FreeForm)
