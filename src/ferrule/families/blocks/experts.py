"""A mixture of experts: a router sends each token to a few of many small feed-forwards."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.core.types import Json
from ferrule.families.blocks.config import count, unimplemented
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.residual import Residual
from ferrule.families.protocol import C, ExpertModules, Recorder

_COUNT_NAMES = ("num_local_experts", "num_experts")  # Transformers reads either
_MOST_EXPERTS = 4096  # each is listed before any tensor can show that a config is wrong


@dataclass(frozen=True, kw_only=True)
class Experts:
    """Its modules have the names that `model/tensors/names.py` gives them."""

    count: int
    per_token: int
    width: int
    renormalize: bool = True
    shared: FeedForward | None = None  # every token goes through this too

    def add(self, ops: Recorder[C], prefix: str, source: C, residual: Residual[C]) -> None:
        experts = [
            ExpertModules(*(f"{prefix}mlp.experts.{index}.{kind}_proj" for kind in ("gate", "up", "down")))
            for index in range(self.count)
        ]
        ops.add_experts(
            source,
            prefix + "mlp.gate",
            experts,
            residual.stream,
            width=self.width,
            per_row=self.per_token,
            renormalize=self.renormalize,
            scale=residual.scale,
        )
        if self.shared:
            self.shared.add(ops, prefix, source, residual)


def without_experts(config: Json) -> Json:
    """For reading the rest as a dense model, which refuses them."""
    return {name: value for name, value in config.items() if name not in _COUNT_NAMES}


def read_experts(config: Json, width_name: str = "intermediate_size") -> Experts:
    name = next((each for each in _COUNT_NAMES if each in config), _COUNT_NAMES[0])
    experts, per_token = count(config, name), count(config, "num_experts_per_tok")
    if experts > _MOST_EXPERTS:
        raise unimplemented(name, experts)
    if per_token > experts:
        raise unimplemented("num_experts_per_tok", per_token)
    return Experts(count=experts, per_token=per_token, width=count(config, width_name))
