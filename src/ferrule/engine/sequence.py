"""One choice of one request: which logits it needs, what it does with them, and when it ends.

    tokens   |---- prompt ----|---- released ----|-- held for their scores --|
                              ^ prompt_length    ^ _released

Forced tokens are known before their logits are, so with logprobs on they wait one step to be scored.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule.engine.detokenizer import Detokenizer
from ferrule.engine.pages import root_hash
from ferrule.engine.sampler import Sampler, score
from ferrule.engine.scheduler import Schedulable
from ferrule.errors import Refusal
from ferrule.request import Finish, Floats, Mask, Output, Request, Score
from ferrule.vocabulary import Vocabulary

Listener = Callable[[Output], None]


class Sequence(Schedulable):
    def __init__(self, request: Request, choice: int, arrival: int, vocabulary: Vocabulary, listener: Listener) -> None:
        super().__init__(
            tokens=list(request.prompt),
            prompt_length=len(request.prompt),
            urgency=(request.priority, arrival),
            hashes=[root_hash(request.cache_salt)],
        )
        self.request = request
        self.listener = listener
        self.finish: Finish | None = None
        self._rules = rules = request.sampling
        self._choice = choice
        self._vocabulary = vocabulary
        self._sampler = Sampler(request, choice, vocabulary)
        self._cursor = request.constraint.cursor() if request.constraint else None
        self._detokenizer = Detokenizer(rules.stop, rules.include_stop_str_in_output, self._may_stop_at)
        self._stop_ids = rules.stop_token_ids.union(() if rules.ignore_eos else vocabulary.eos_ids)
        self._mask: Mask | None = None
        self._ending: Finish | None = None  # takes effect once every token is released
        self._ends_on_stop_token = False
        self._released = self._reported = self.prompt_length
        self._scored = self.prompt_length if rules.prompt_logprobs is None else 1
        self._scores: list[Score] = []
        self._prompt_scores: list[Score] = []

    def begin(self) -> None:
        self._extend(self._cursor.begin() if self._cursor else [])
        self._release()

    @property
    def first_row_needed(self) -> int:
        return self._scored - 1 if self._awaits_score(self._scored) else len(self.tokens) - 1

    def rows_wanted(self, count: int) -> list[int]:
        """The positions, among the next `count`, whose logits this sequence will read."""
        end = self.computed + count
        wanted = [row for row in range(self.first_row_needed, end) if self._awaits_score(row + 1)]
        return [*wanted, end - 1] if end == len(self.tokens) and not self._ending else wanted

    def mask_for(self, row: int) -> Mask | None:
        """Which of a wanted row's logits will be read. A score needs them all."""
        return self._mask if row + 1 == len(self.tokens) and self._rules.logprobs is None else None

    def read(self, row: int, logits: Floats) -> None:
        position, rules = row + 1, self._rules
        in_prompt = position < self.prompt_length
        alternatives = rules.prompt_logprobs if in_prompt else rules.logprobs
        if position == len(self.tokens):
            self._sample(logits if alternatives is None else logits.copy())
        if alternatives is not None and position < len(self.tokens):
            scores = self._prompt_scores if in_prompt else self._scores
            scores.append(score(logits, self.tokens[position], alternatives))
            self._scored = position + 1
        self._release()

    def take_output(self) -> Output | None:
        """What is new since the last call. The last output carries `finish`."""
        if self._released == self._reported and not self.finish:
            return None
        tokens = tuple(self.tokens[self._reported : self._released])
        output = Output(
            choice=self._choice,
            tokens=tokens,
            text=self._detokenizer.take(final=self.finish is not None),
            scores=tuple(self._scores[: len(tokens)]),
            prompt_scores=tuple(self._prompt_scores),
            cached_tokens=self.cached_tokens or 0,
            finish=self.finish,
        )
        self._reported = self._released
        del self._scores[: len(tokens)], self._prompt_scores[:]
        return output

    @property
    def _written(self) -> int:
        return len(self.tokens) - self.prompt_length

    def _awaits_score(self, position: int) -> bool:
        wanted = position < self.prompt_length or self._rules.logprobs is not None
        return wanted and self._scored <= position < len(self.tokens)

    def _sample(self, logits: Floats) -> None:
        cursor = self._cursor
        self._sampler.adjust(logits, self.tokens)
        token = self._sampler.pick(logits, self._mask, self._written)
        if token is None:
            raise self._nothing_to_pick()
        if token in self._stop_ids and (
            cursor is None or (cursor.complete and self._written >= self._rules.min_tokens)
        ):
            self.tokens.append(token)
            self._ending = Finish("stop", None if token in self._vocabulary.eos_ids else token)
            self._ends_on_stop_token = True
        else:
            self._extend(cursor.advance(token) if cursor else [token])

    def _extend(self, tokens: list[int]) -> None:
        """Appends tokens, then settles whether the answer is over or what may come next."""
        cursor, rules = self._cursor, self._rules
        room = rules.max_tokens - self._written
        for token in tokens[:room]:
            if field := self._sampler.objection(token, self.tokens):
                raise Refusal(field, f"forbids {self._vocabulary.token_text(token)!r}, which the constraint requires")
            self.tokens.append(token)
        if cursor and cursor.ended and len(tokens) <= room:
            self._ending = Finish("stop")
        elif len(tokens) >= room:
            self._ending = Finish("length")
        else:
            self._mask = self._sampler.restrict(self._stopping_mask(), self.tokens)

    def _stopping_mask(self) -> Mask | None:
        """The grammar's mask, with stop tokens allowed just where the answer may end."""
        cursor, long_enough = self._cursor, self._written >= self._rules.min_tokens
        if cursor is None:
            return None if long_enough else self._sampler.without(None, list(self._stop_ids))
        mask = cursor.mask()
        return mask | self._vocabulary.mask_of(self._stop_ids) if cursor.complete and long_enough else mask

    def _nothing_to_pick(self) -> Exception:
        rules = self._rules
        if rules.allowed_token_ids is not None or rules.bad_words:
            field = "bad_words" if rules.allowed_token_ids is None else "allowed_token_ids"
            return Refusal(field, f"leaves no token that may come at position {self._written} of the answer")
        if self.request.constraint:
            return Refusal(self.request.constraint.param, "no token of this model can continue the answer")
        return FloatingPointError("the model's logits are not finite")

    def _may_stop_at(self, answer: str) -> bool:
        if self._released - self.prompt_length <= self._rules.min_tokens:
            return False
        return self.request.constraint is None or self.request.constraint.accepts(answer)

    def _release(self) -> None:
        """Passes tokens on to the text, as far as their scores are in."""
        if self._scored < self.prompt_length:
            return
        rules, vocabulary = self._rules, self._vocabulary
        while self._released < len(self.tokens) and not self._awaits_score(self._released):
            token = self.tokens[self._released]
            self._released += 1
            is_stop_token = self._ends_on_stop_token and self._released == len(self.tokens)
            if is_stop_token and (self._cursor or not rules.include_stop_str_in_output):
                continue
            if rules.skip_special_tokens and token in vocabulary.special_ids and not self._cursor:
                continue
            if stop := self._detokenizer.add(vocabulary.pieces[token]):
                self.finish = Finish("stop", stop)
                return
        if self._released == len(self.tokens):
            self.finish = self._ending
