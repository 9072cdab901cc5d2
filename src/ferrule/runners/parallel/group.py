"""Sums tensors over the ranks: with NCCL between GPUs, and with gloo between CPUs."""

from __future__ import annotations

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ferrule.core.errors import StartupError
from ferrule.runners.devices import choose_device
from ferrule.runners.parallel.shares import Share

_PATIENCE = timedelta(minutes=10)  # with a rank that lives and does not answer


def rank_devices(name: str, size: int) -> list[str]:
    if name not in ("auto", "cpu", "cuda"):
        raise StartupError(f"--device {name} is one device; choose the ranks' by CUDA_VISIBLE_DEVICES.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return ["cpu"] * size
    if (found := torch.cuda.device_count()) < size:
        raise StartupError(f"--tensor-parallel-size is {size}, but PyTorch sees {found} GPUs; each rank needs its own.")
    return [f"cuda:{rank}" for rank in range(size)]


class Group:
    """Waits for all ranks. They meet through a file and listen on loopback, and PyTorch's default group is not used."""

    def __init__(self, share: Share, device: str, folder: Path) -> None:
        self.share, self.place = share, choose_device(device)
        self.made: list[tuple[torch.Size, torch.dtype]] = []  # the sums since this was last cleared
        distributed: Any = torch.distributed
        store = distributed.FileStore(str(folder / "meeting"), share.size)
        if device == "cpu":
            backend, options = distributed.ProcessGroupGloo, distributed.ProcessGroupGloo._Options()
            options._devices = [backend.create_device(hostname="127.0.0.1")]
        else:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
            torch.cuda.set_device(device)
            backend, options = distributed.ProcessGroupNCCL, distributed.ProcessGroupNCCL.Options()
        options._timeout = _PATIENCE
        self._backend = backend(store, share.rank, share.size, options)
        self.sum(torch.zeros(1, device=device))  # NCCL connects at its first use

    def sum(self, tensor: Tensor) -> Tensor:
        """In place. The tensor must be contiguous."""
        self._backend.allreduce([tensor]).wait()
        self.made.append((tensor.shape, tensor.dtype))
        return tensor

    def join_columns(self, own: Tensor, width: int) -> Tensor:
        """Puts each rank's part of the last dimension in its place."""
        part, whole = self.share.part(width), own.new_zeros(*own.shape[:-1], width)
        whole[..., part.start : part.stop] = own
        return self.sum(whole)

    def abort(self) -> None:
        """From any thread. NCCL would wait for a dead rank, where gloo notices by itself."""
        self._backend.abort()
