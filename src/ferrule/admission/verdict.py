"""Tells what would become of a constraint, without generating."""

from __future__ import annotations

import asyncio

from ferrule.admission.gate import Gate
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary


async def verdict_on(request_input: RequestInput, gate: Gate, vocabulary: Vocabulary) -> Json:
    warnings: list[Json] = []
    try:
        warnings = await asyncio.to_thread(gate.schema_warnings, request_input)
        contract = await gate.vet(request_input)
    except Refusal as refusal:
        if refusal.param is None:
            raise
        return {"accepted": False, "param": refusal.param, "reason": str(refusal), "warnings": warnings}
    assert contract.compiled
    plan = contract.compiled.shortest
    return {
        "accepted": True,
        "backend": contract.compiled.translation.backend,
        "narrowed": contract.narrowed,
        "warnings": warnings,
        "shortest_document": plan and b"".join(vocabulary.pieces[token] for token in plan.tokens).decode(),
        "shortest_tokens": plan and len(plan.tokens),
    }
