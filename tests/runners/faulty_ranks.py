"""Loaders whose ranks have faults. Each rank's process imports them by name."""

import itertools

import torch

from ferrule.runners.gpu.split import load_rank as load_gpu_rank
from ferrule.runners.parallel.stand_ins import StandIns

MOST_ROWS, CURSED_TOKEN = 12, 4242


def cramped_gpu_rank(checkpoint, settings, group):
    return cramped(load_gpu_rank(checkpoint, settings, group), group)


def cramped_torch_rank(checkpoint, settings, group):
    from ferrule.runners.torch.loading import load_rank  # Transformers takes seconds

    return cramped(load_rank(checkpoint, settings, group), group)


def cramped(runner, group):
    """Rank 1 runs out of memory in the middle of a large step, and rank 0 in that of any with the cursed token."""
    run, add_up, is_doomed = runner._run, group.sum, False

    def cramped_run(chunks):
        nonlocal is_doomed
        tokens = [token for chunk in chunks for token in chunk.tokens]
        is_doomed = len(tokens) > MOST_ROWS if group.share.rank else CURSED_TOKEN in tokens
        return run(chunks)

    def cramped_sum(tensor):
        nonlocal is_doomed
        if is_doomed and len(group.made) == 3:
            is_doomed = False
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return add_up(tensor)

    runner._run, group.sum = cramped_run, cramped_sum
    if group.share.rank:
        refuse_once(runner.abilities.adapters, "prepare")
        refuse_once(StandIns, "reserve", skipped=1)
    return runner


def refuse_once(owner, name, skipped=0):
    own, calls = getattr(owner, name), itertools.count()

    def call(*arguments):
        if next(calls) == skipped:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return own(*arguments)

    setattr(owner, name, call)


def gpu_rank_with_a_wrong_kernel(checkpoint, settings, group):
    if group.share.rank:
        from ferrule.runners.gpu import kernels

        kernels.rms_norm = lambda out, *_: out.zero_()
    return load_gpu_rank(checkpoint, settings, group)
