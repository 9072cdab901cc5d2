"""What models make of one sentence. That tells a copy in another format from another model, as no checksum can."""

from __future__ import annotations

import numpy as np

from ferrule.admission.request_input import RequestInput
from ferrule.core.params import SamplingParams
from ferrule.extraction.models.encoder import Encoder
from ferrule.model.opening import open_checkpoint
from ferrule.serving.job import Caller, Job
from ferrule.serving.service import Service, new_id

_PROBE = "Ada Lowe paid for 3 lamps on the fourth of May."
_LEAST_COSINE, _MOST_GAP = 0.98, 0.5


async def of_encoder(encoder: Encoder) -> list[float]:
    return [round(float(each), 4) for each in (await encoder.embed_names((_PROBE,)))[0]]


def is_same_encoder(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and np.dot(one, other) >= _LEAST_COSINE


async def of_generator(service: Service) -> list[float]:
    """The log probability of each token. No log or metric counts this job."""
    if open_checkpoint(service.settings.model, service.settings.revision).is_gguf:
        return []  # few bits may move a small model as far as other training does
    probe = RequestInput(prompt=_PROBE, params=SamplingParams(max_tokens=1, prompt_logprobs=0))
    (answer,) = await Job(service.gate, service.engine, [], Caller(id=new_id()), [probe], None).result()
    return [round(each.logprob, 2) for each in answer.prompt_scores]


def is_same_generator(one: list[float], other: list[float]) -> bool:
    if not (one and other):
        return True
    return len(one) == len(other) and np.abs(np.subtract(one, other)).sum() <= _MOST_GAP * len(one)
