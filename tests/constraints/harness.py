"""Runs constraints in this process, with noise or a given text in place of a model."""

import json

import numpy as np

from ferrule.constraints.backends import open_backend
from ferrule.constraints.closing.planner import advance, make_plan
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.spec import Spec
from ferrule.constraints.steering import Steering
from ferrule.core.request import Request, Sampling
from ferrule.engine.writer import Writer


def spec_of(value, kind="json", **options):
    return Spec(kind, json.dumps(value), **options)


class Harness:
    def __init__(self, vocabulary, backend="guidance"):
        self.vocabulary = vocabulary
        self.backend = open_backend(backend, vocabulary)
        lengths = np.array([len(piece) for piece in vocabulary.pieces])
        self._leaning = np.where(lengths == 1, 3, 0).astype(np.float32)  # single bytes reach the odd corners
        self._syntax = [token for text in b'",]}[{\\' for token in vocabulary.spell(bytes([text]))]

    def compile(self, spec):
        translation = self.backend.translate(spec)
        return Compiled.of(spec, translation, self.backend.load(translation.grammar), self.vocabulary, 0)

    def write(self, compiled, logits_after, budget, may_close=True, constraint=None, **sampling):
        """Returns the text, the tokens and the finish."""
        constraint = constraint or Steering(compiled, self.vocabulary, "constraint", may_close)
        request = Request(prompt=(1,), sampling=Sampling(max_tokens=budget, **sampling), constraint=constraint)
        writer = Writer(request, 0, self.vocabulary)
        move, tokens = writer.begin(), []
        while tokens.extend(move.tokens) or not move.ending:
            move = writer.choose(logits_after(tokens))
        return self._bytes(tokens[: len(tokens) - writer.stopped_by_token]).decode(), tokens, move.ending

    def noise(self, seed):
        rng = np.random.default_rng(seed)
        pool = rng.standard_normal(2 * len(self._leaning), np.float32)

        def logits_after(tokens):
            start = rng.integers(len(self._leaning))
            logits = pool[start : start + len(self._leaning)] + self._leaning * (rng.random() < 0.7)
            logits[self._syntax] += rng.uniform(0, 2.5)
            return logits

        return logits_after

    def wanting(self, text):
        """A model that writes `text` for as long as it is let."""

        def logits_after(tokens):
            logits, rest = np.zeros(len(self._leaning), np.float32), text.encode()[len(self._bytes(tokens)) :]
            logits[self.vocabulary.eos_ids[0]] = 0.5 if rest else 99
            for length in range(1, min(len(rest), 16) + 1):
                if (token := self.vocabulary.ordinary_ids.get(rest[:length])) is not None:
                    logits[token] = length
            for mark, token in self.vocabulary.special_texts.items():
                if rest.startswith(mark.encode()):
                    logits[token] = 50
            return logits

        return logits_after

    def can_write(self, compiled, text):
        written, _, finish = self.write(compiled, self.wanting(text), len(text) + 300)
        return written == text and finish.reason == "stop"

    def reaches(self, compiled, text):
        """Like `can_write`, but quicker: it asks the grammar and the planner about each token, and samples nothing."""
        matcher, tracker, plan = compiled.new_matcher(), compiled.start, compiled.shortest
        for token in self.vocabulary.spell(text.encode()):
            if not matcher.allows([token]):
                return False
            matcher.consume(token)
            tracker = advance(tracker, [token], self.vocabulary)
            if (plan := make_plan(tracker, self.vocabulary, matcher.allows)) is None:
                return False
        return not plan.tokens

    def _bytes(self, tokens):
        return b"".join(self.vocabulary.pieces[token] for token in tokens)
