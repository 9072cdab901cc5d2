"""Two processes over gloo, against one."""

import psutil
import pytest

from tests.cluster.test_handover import hand_over

pytestmark = pytest.mark.full


def followers(process):
    return [each for each in process.children(recursive=True) if "parallel.follower" in " ".join(each.cmdline())]


def test_pages_move_between_workers_of_different_sizes(tiny_model):
    one = {"model": str(tiny_model), "runner": "torch"}
    for sending, receiving in ((2, 1), (1, 2)):
        answer, own = hand_over(one | {"tensor_parallel_size": sending}, one | {"tensor_parallel_size": receiving})
        assert (answer.cached_tokens, own.cached_tokens, answer.tokens) == (80, 0, own.tokens)
        expected = [score.logprob for score in own.scores]
        assert [score.logprob for score in answer.scores] == pytest.approx(expected, abs=1e-4)
    assert not followers(psutil.Process())
