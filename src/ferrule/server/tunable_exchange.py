"""An exchange that the server's tuned folder may answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, TypeVar

from ferrule.admission.request_input import Options
from ferrule.server.body import Flat
from ferrule.server.exchange import Exchange, ExchangeBody

if TYPE_CHECKING:
    from ferrule.server.tuned_model import TunedModel


class TunableBody(ExchangeBody):
    options: Annotated[Options, Flat(only=["priority", "cache_salt", "data_parallel_rank", "lora_path"])]


B = TypeVar("B", bound=TunableBody)


class TunableExchange(Exchange[B]):
    _tuned: TunedModel | None = None  # set by `read_body` when the request is for it

    @property
    def model_name(self) -> str:
        return self._tuned.name if self._tuned else self.body.options.lora_path or self.service.settings.name

    def adapter_for(self, model: object) -> str | None:
        return None if self._tuned else super().adapter_for(model)
