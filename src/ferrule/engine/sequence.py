"""One choice of one request: which logits it needs, what it does with them, and when it ends.

    tokens   |---- prompt ----|---- released ----|-- held for their scores --|
                              ^ prompt_length    ^ _released

Forced tokens are known before their logits are, so with logprobs on they wait one step to be scored.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ferrule.core.errors import Refusal
from ferrule.core.output import Finish, Origin, Output, Score
from ferrule.core.request import Request
from ferrule.core.types import Mask
from ferrule.engine.detokenizer import Detokenizer
from ferrule.engine.draft_model import DraftModel
from ferrule.engine.pages import root_hash
from ferrule.engine.sampler import score
from ferrule.engine.schedulable import Schedulable, Urgency
from ferrule.engine.speculation import Drafter, Guess, HabitsBySalt, Pays
from ferrule.engine.writer import Move, Writer
from ferrule.model.vocabulary import Vocabulary
from ferrule.runners.image_rows import mutual_image_cut_at
from ferrule.runners.picking import Logits, Question, Scoring
from ferrule.runners.protocol import Chunk, embeddings_within

Listener = Callable[[Output], object]

# What the engine's thread may spend on telling whether a stop string falls where the answer is whole.
_STOP_SECONDS, _STOP_SECONDS_PER_TOKEN = 0.5, 0.002


class Wanted(NamedTuple):
    """A row whose logits a sequence reads."""

    sequence: Sequence
    position: int
    question: Question


class Rows(NamedTuple):
    wanted: list[Wanted]
    hidden: Any  # the runner's state for each


class Surroundings(NamedTuple):
    """What all of an engine's sequences share."""

    vocabulary: Vocabulary
    long_after: int | None
    kernel: str | None
    on_device: bool
    draft_model: DraftModel | None
    habits: HabitsBySalt


class Sequence(Schedulable):
    def __init__(
        self, request: Request, choice: int, urgency: Urgency, listener: Listener, surroundings: Surroundings
    ) -> None:
        super().__init__(
            tokens=list(request.prompt),
            prompt_length=len(request.prompt),
            urgency=urgency,
            has_begun=False,
            salt=request.cache_salt,
            hashes=[
                root_hash(
                    request.cache_salt, *(each.digest if each else b"" for each in (request.adapter, request.source))
                )
            ],
            entry_rows=request.source.length if request.source and not choice else 0,
            most_short_tokens=surroundings.long_after,
            images=request.images,
        )
        self.request = request
        self.listener = listener
        self.finish: Finish | None = None
        self.started: float | None = None
        # A move too slow for the engine's thread. The sequence sits out until `resume` brings its result.
        self.deferred: Callable[[], Move] | None = None
        self._sitting_out = False
        # Rows that were computed when its request had used up its share. It computes no more until they are read.
        self.unread: Rows | None = None
        self._choice = choice
        self._prepare(surroundings)

    def _prepare(self, surroundings: Surroundings) -> None:
        """To write an answer."""
        vocabulary, _, kernel, on_device, draft_model, habits = surroundings
        self._rules = rules = self.request.sampling
        self._vocabulary, self._kernel = vocabulary, kernel
        self._writer = Writer(self.request, self._choice, vocabulary, kernel, on_device)
        self._detokenizer = Detokenizer(
            rules.stop, rules.include_stop_str_in_output, self._may_stop_at, rules.stop_regex, rules.drops_first_space
        )
        self._is_whole: Callable[[str], bool] | None = None
        self._stop_seconds = 0.0
        self._last = Move([])
        self._drafter = Drafter(vocabulary, self.prompt_length, habits[self.salt], draft_model)
        self._guesses: list[Guess] = []  # in this step, and not yet settled
        self._drafted = self._accepted = 0  # since the last output
        self._origins: list[Origin] = []  # of the tokens that have not been reported
        self._probs: list[float] = []  # likewise
        self._unscored: Logits | None = None  # the logits that the move under way was given
        self._released = self._reported = self.prompt_length
        self._scored = (
            self.prompt_length
            if rules.prompt_logprobs is None
            else min(max(1, rules.first_scored_position), self.prompt_length)
        )
        self._scores: list[Score] = []
        self._prompt_scores: list[Score] = []

    def begin(self) -> None:
        self._move(self._writer.begin)

    @property
    def pending(self) -> int:
        """While it sits out, its last token waits: it could not read that row, and none is computed twice."""
        return 0 if self.unread else max(0, len(self.tokens) - self._sitting_out - self.computed)

    def restart(self) -> None:
        super().restart()
        self.unread, self._guesses = None, []

    @property
    def first_row_needed(self) -> int:
        return self._scored - 1 if self._awaits_score(self._scored) else len(self.tokens) - 1

    def vectors_within(self, start: int, end: int) -> bytes:
        """With all else of an image that their keys and values depend on."""
        cut = mutual_image_cut_at(self.images, end)
        part = embeddings_within(self.request.embeddings, start, cut.end if cut and cut.start >= start else end)
        begun = "".join(repr(image) for image in self.images if start <= image.start < end)
        return part.positions.tobytes() + part.vectors.tobytes() + begun.encode() if part else b""

    def speculate(self, pays: Pays) -> None:
        """For a step that computes all of this sequence's pending tokens, and then samples."""
        if not self._writer.is_slow:
            room = self.prompt_length + self._rules.max_tokens - len(self.tokens)
            if self.most_short_tokens:
                room = min(room, self.most_short_tokens + 1 - len(self.tokens))
            self._guesses = self._writer.guess(
                self._drafter,
                self.tokens,
                lambda chance, before, own, seconds=0: before + own < room and pays(chance, before, own, seconds),
            )

    def chunk(self, count: int) -> tuple[Chunk, list[Mask | None]]:
        """The next `count` tokens and any guesses, and which of each wanted row's logits will be read."""
        start, end = self.computed, self.computed + count
        tokens = self.tokens[start:end]
        wanted: dict[int, Mask | None] = {
            row: None for row in range(self.first_row_needed, end) if self._awaits_score(row + 1)
        }
        if end == len(self.tokens) and self.may_sample:
            wanted[end - 1] = self._writer.mask
        for guess in self._guesses:
            tokens += guess.tokens
            wanted[start + len(tokens) - 1] = guess.mask
        if self._rules.logprobs is not None:  # a score needs the whole vocabulary, at every position
            wanted = dict.fromkeys(sorted({*wanted, *range(end, start + len(tokens))}))
        self.computed = end
        request = self.request
        embeddings = embeddings_within(request.embeddings, start, end)
        chunk = Chunk(
            tokens,
            start,
            self.pages,
            list(wanted),
            request.adapter,
            embeddings,
            request.source,
            is_long=self.is_long,
            images=self.images,
        )
        return chunk, list(wanted.values())

    def questions(self, chunk: Chunk) -> list[Question]:
        """What will be asked of each wanted row of its latest chunk. This computes the masks."""
        picks: dict[int, Question] = {}
        if self.computed == len(self.tokens) and self.may_sample:
            rows = accumulate((len(guess.tokens) for guess in self._guesses), initial=self.computed - 1)
            picks = dict(zip(rows, self._writer.questions(self._guesses), strict=True))
        questions = []
        for row in chunk.wanted:
            question, alternatives = picks.get(row, Question()), self._alternatives_at(row + 1)
            if alternatives is not None:
                token = None if row in picks else self._token_at(row + 1, chunk)
                question = question._replace(scoring=Scoring(token, alternatives, self._rules.logprob_token_ids))
            questions.append(question)
        return questions

    def _token_at(self, position: int, chunk: Chunk) -> int:
        """Known or guessed."""
        return self.tokens[position] if position < len(self.tokens) else chunk.tokens[position - chunk.start]

    def _alternatives_at(self, position: int) -> int | None:
        return self._rules.prompt_logprobs if position < self.prompt_length else self._rules.logprobs

    def read(self, row: int, logits: Logits) -> None:
        """Takes the wanted rows in order."""
        if row >= self.computed:  # it follows a wrong guess
            return
        if row + 1 < len(self.tokens):
            if self._awaits_score(row + 1):
                self._score(logits)
                self._release()
        elif self.may_sample:
            if self._rules.logprobs is not None:
                self._unscored = logits.copy() if isinstance(logits, np.ndarray) else logits
            self._move(partial(self._writer.choose, logits))

    def rest(self) -> None:
        """Call this after a step. Guesses that have not been settled count as wrong."""
        self._guesses = []

    def resume(self, move: Move) -> None:
        self._sitting_out, self._last = False, move
        self.tokens += move.tokens
        self._origins += _origins(move, bool(self._guesses) and self._guesses[0].tokens == move.tokens)
        self._probs += [1.0 if index else move.prob for index in range(len(move.tokens))]
        if self._unscored is not None and move.tokens:
            self._score(self._unscored)
        self._unscored = None
        if self._guesses:
            self._settle(self._guesses.pop(0), move)
        self._release()

    def _settle(self, guess: Guess, move: Move) -> None:
        was_right = guess.tokens == move.tokens
        self._drafter.learn(guess.source, guess.tokens[:1] == move.tokens[:1])
        self._drafted, self._accepted = self._drafted + 1, self._accepted + was_right
        if was_right:
            self.computed += len(guess.tokens)
        else:
            self._drafted += len(self._guesses)
            self._guesses = []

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
            origins=tuple(self._origins[: len(tokens)]),
            probs=tuple(self._probs[: len(tokens)]),
            drafted=self._drafted,
            accepted=self._accepted,
            started=self.started,
            time=time.monotonic(),
            finish=self.finish,
        )
        self._reported = self._released
        self._drafted = self._accepted = 0
        del (
            self._scores[: len(tokens)],
            self._origins[: len(tokens)],
            self._probs[: len(tokens)],
            self._prompt_scores[:],
        )
        return output

    @property
    def may_sample(self) -> bool:
        return not self._last.ending and not self._sitting_out

    def _move(self, work: Callable[[], Move]) -> None:
        if self._writer.is_slow:
            self.deferred, self._sitting_out = work, True
        else:
            self.resume(work())

    def _awaits_score(self, position: int) -> bool:
        wanted = position < self.prompt_length or self._rules.logprobs is not None
        return wanted and self._scored <= position < len(self.tokens)

    def _score(self, logits: Logits) -> None:
        alternatives = self._alternatives_at(self._scored)
        scores = self._prompt_scores if self._scored < self.prompt_length else self._scores
        scores.append(
            score(logits, self.tokens[self._scored], alternatives or 0, self._rules.logprob_token_ids, self._kernel)
        )
        self._scored += 1

    def _may_stop_at(self, answer: str) -> bool:
        ending = self._last.ending
        is_filler = ending is not None and ending.filled is not None  # a stop there would hide that it was closed
        if is_filler or self._released - self.prompt_length <= self._rules.min_tokens:
            return False
        if self.request.constraint is None:
            return True
        self._is_whole = self._is_whole or self.request.constraint.checker()
        began = time.thread_time()
        is_whole = self._is_whole(" " * self._rules.drops_first_space + answer)
        self._stop_seconds += time.thread_time() - began
        if self._stop_seconds > _STOP_SECONDS + _STOP_SECONDS_PER_TOKEN * (self._released - self.prompt_length):
            raise Refusal("stop", "matches too often inside the constrained answer; use a rarer one")
        return is_whole

    def _release(self) -> None:
        """Passes tokens on to the text, as far as their scores are in."""
        if self._scored < self.prompt_length:
            return
        while self._released < len(self.tokens) and not self._awaits_score(self._released):
            self._released += 1
            if stop := self._detokenizer.add(self._piece_before(self._released)):
                self.finish = Finish("stop", stop)
                return
        if self._released == len(self.tokens):
            self.finish = self._last.ending

    def _piece_before(self, end: int) -> bytes:
        rules, token = self._rules, self.tokens[end - 1]
        is_stop_token = self._writer.stopped_by_token and end == len(self.tokens)
        if is_stop_token and (self.request.constraint or not rules.include_stop_str_in_output):
            return b""
        is_hidden = token in self._vocabulary.special_ids and token not in rules.shown_special_ids
        return b"" if is_hidden and rules.skip_special_tokens else self._vocabulary.pieces[token]


def _origins(move: Move, was_guessed: bool) -> list[Origin]:
    origins: list[Origin] = [
        "closing" if move.ending and move.ending.filled is not None else "forced" for _ in move.tokens
    ]
    if move.sampled and origins:
        origins[0] = "drafted" if was_guessed else "sampled"
    return origins
