"""Models that write: decoders, with or without a vision tower or an encoder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from ferrule.core import machine
from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Mask
from ferrule.model.abilities import Abilities
from ferrule.runners import devices
from ferrule.runners.protocol import PAGE_SIZE, Chunk
from ferrule.runners.sizing import CacheCosts, chosen_context
from ferrule.runners.torch import attention, longrope
from ferrule.runners.torch.attention import KeysAndValues, Step, current_step
from ferrule.runners.torch.base import TorchRunner, longest_context
from ferrule.runners.torch.linear import put_weights_first
from ferrule.runners.torch.lora import AdapterHooks

_SHARE_FOR_SOURCES = 0.25  # of the free memory; a large Whisper keeps half a gigabyte for each window
_MEASURED_CONTEXT = 32768  # a step further into a sequence is split if it does not fit
_PROBE_TOKENS = range(11, 31)
_PROBE_TOLERANCE = {torch.float32: 0.002, torch.float16: 0.05, torch.bfloat16: 0.2}  # of the logits' spread


class DecoderRunner(TorchRunner):
    def __init__(self, model: Any, settings: Settings, abilities: Abilities) -> None:
        super().__init__(model, settings)
        config = model.config.get_text_config(decoder=True)
        context = chosen_context(settings, longest_context(config, "max_target_positions"))
        self._cache: list[KeysAndValues] = []
        self._memories: dict[EncoderInput, list[KeysAndValues]] = {}
        self._wanted: Tensor | None = None
        self._is_alone = settings.tensor_parallel_size == 1
        self._hooks = AdapterHooks(model) if settings.enable_lora and not abilities.encoder else None
        width = None if abilities.encoder else model.get_input_embeddings().weight.shape[1]
        self.abilities = replace(
            abilities, embedding_width=width, adapters=self._hooks, long_after=longrope.long_after(model)
        )
        longrope.choose_by_chunk(model)
        model.get_output_embeddings().register_forward_pre_hook(self._keep_wanted_rows)
        self._check_against_own_attention()
        put_weights_first(model)
        if abilities.encoder:
            source, memory = self._memories.popitem()
            each = (
                sum(part.nbytes for layer in memory for part in layer)
                / source.length
                * abilities.encoder.context_length
            )
            self.most_sequences = max(1, int(_SHARE_FOR_SOURCES * self._free_bytes() / each))

        dtype = model.dtype if settings.kv_cache_dtype == "auto" else getattr(torch, settings.kv_cache_dtype)
        self.kv_cache_dtype = str(dtype).removeprefix("torch.")
        self.page_bytes = sum(each[0].numel() * dtype.itemsize for layer in self._cache for each in layer)
        working_bytes = devices.peak_bytes(model.device, lambda: self._run_largest_step(settings, context))
        plan = devices.fit_cache_on(
            model.device, settings, context, CacheCosts(self.page_bytes), self.weight_bytes, working_bytes
        )
        self.page_count, self.context_length = plan.pages, plan.context
        self._cache = [(self._reserve(keys, dtype), self._reserve(values, dtype)) for keys, values in self._cache]

    def forward(self, chunks: Sequence[Chunk]) -> Floats:
        """Gives logits at once, since many families rescale them inside their own code."""
        return devices.run_shrinking(self._run, chunks, self.model.device, self._is_alone)

    @torch.inference_mode()
    def _run(self, chunks: Sequence[Chunk]) -> Floats:
        step = Step(chunks, self._cache, self._memories, self.model.device)
        firsts = [(chunk, first - chunk.start) for chunk, first in zip(chunks, step.starts, strict=False)]
        wanted = [origin + position for chunk, origin in firsts for position in chunk.wanted]
        self._wanted = torch.tensor(wanted or [0], device=self.device)
        ids = torch.tensor([[token for chunk in chunks for token in chunk.tokens]], device=self.device)
        inputs = self._with_encoder(step, ids) if self.abilities.encoder else self._without_encoder(step, ids, firsts)
        if self._hooks:
            self._hooks.begin(step)
        token = current_step.set(step)
        try:
            logits: Tensor = self.model(**inputs, use_cache=False).logits
        except Exception:
            for source in step.new_sources:  # only some layers have stored their part
                self.release(source)
            raise
        finally:
            current_step.reset(token)
        return logits[0, : len(wanted), : self.vocabulary_size].float().contiguous().cpu().numpy()

    def logits(self, hidden: Floats, masks: Sequence[Mask | None]) -> list[Floats]:
        return list(hidden)

    def read_page(self, page: int) -> bytes:
        parts = [each[page].flatten().view(torch.uint8) for layer in self._cache for each in layer]
        return torch.cat(parts).cpu().numpy().tobytes()

    @torch.inference_mode()
    def write_page(self, page: int, content: memoryview) -> None:
        targets = [each[page].view(-1).view(torch.uint8) for layer in self._cache for each in layer]
        parts = torch.frombuffer(bytearray(content), dtype=torch.uint8).split_with_sizes(
            [len(each) for each in targets]
        )
        for target, part in zip(targets, parts, strict=True):
            target.copy_(part)

    def release(self, source: EncoderInput) -> None:
        self._memories.pop(source, None)

    def _keep_wanted_rows(self, head: Any, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return inputs[0][:, self._wanted] if current_step.get() else None

    def _without_encoder(self, step: Step, ids: Tensor, origins: list[tuple[Chunk, int]]) -> dict[str, Any]:
        given = [(chunk.embeddings, origin) for chunk, origin in origins if chunk.embeddings]
        if not given:
            return {"input_ids": ids, "position_ids": step.positions[None]}
        vectors = self.model.get_input_embeddings()(ids)
        for embeddings, origin in given:
            vectors[0, (embeddings.positions + origin).tolist()] = torch.tensor(embeddings.vectors).to(vectors)
        return {"inputs_embeds": vectors, "position_ids": step.positions[None]}

    def _with_encoder(self, step: Step, ids: Tensor) -> dict[str, Any]:
        sources = dict.fromkeys(chunk.source for chunk in step.chunks if chunk.source)
        step.new_sources = [source for source in sources if source not in self._memories]
        if step.new_sources:
            states = self.model.get_encoder()(**self._encoder_inputs(step.new_sources)).last_hidden_state
            states = torch.cat([own[: source.length] for own, source in zip(states, step.new_sources, strict=True)])
        else:  # the layers insist on something to project
            states = torch.zeros(1, self.model.config.d_model, dtype=self.model.dtype, device=self.device)
        positions = {"decoder_position_ids": step.positions[None]} if self.abilities.speech else {}
        return {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(states[None]), **positions}

    def _encoder_inputs(self, sources: list[EncoderInput]) -> dict[str, Tensor]:
        if self.abilities.speech:
            features = torch.from_numpy(np.stack([source.values for source in sources]))
            return {"input_features": features.to(self.device, self.model.dtype)}
        ids, mask = self.padded([source.values.tolist() for source in sources])
        return {"input_ids": ids, "attention_mask": mask}

    @torch.inference_mode()
    def _check_against_own_attention(self) -> None:
        """A family that keeps other state, or finds its positions in another way, would give wrong answers silently."""
        tokens = [token % self.vocabulary_size for token in _PROBE_TOKENS]
        source = self.abilities.encoder.blank_source() if self.abilities.encoder else None
        ids = torch.tensor([tokens], device=self.device)
        inputs = {"decoder_input_ids": ids, **self._encoder_inputs([source])} if source else {"input_ids": ids}
        own = self.model(**inputs, use_cache=False).logits[0, -2:, : self.vocabulary_size].float().cpu().numpy()
        for part in self.model.modules():  # each, since a stack may have its own copy of the config
            if hasattr(part, "set_attn_implementation"):
                part.set_attn_implementation(attention.NAME)
        other, cut, end = Chunk(tokens[::-1], 0, [2, 3], [], source=source), len(tokens) - 3, len(tokens)
        first = Chunk(tokens[:cut], 0, [1, 0], [], source=source, is_long=end > (self.abilities.long_after or end))
        self._run([other, first])
        paged = self._run([other, replace(first, tokens=tokens[cut:], start=cut, wanted=[end - 2, end - 1])])
        error = (own - paged).std() / own.std()
        if not self._cache or not error < _PROBE_TOLERANCE[self.model.dtype]:
            raise NotImplementedError("its answers over a paged cache differ from its own")

    def _run_largest_step(self, settings: Settings, context: int) -> None:
        """Attention builds tensors of queries by keys, so that is one at the end of a long sequence."""
        end = min(context, _MEASURED_CONTEXT)
        rows = min(end, devices.most_step_rows(settings))
        source = self.abilities.encoder.blank_source() if self.abilities.encoder else None
        wanted, pages = range(end - min(rows, settings.max_num_seqs), end), [0] * -(-end // PAGE_SIZE)
        self.forward([Chunk([0] * rows, end - rows, pages, wanted, source=source)])
        self._memories.clear()

    def _free_bytes(self) -> int:
        if self.model.device.type == "cuda":
            return torch.cuda.mem_get_info(self.model.device)[0]
        return machine.available_memory()

    def _reserve(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        shape = (self.page_count, *like.shape[1:])
        if self.model.device.type != "cpu":
            return torch.zeros(shape, dtype=dtype, device=self.device)
        memory = machine.reserve(self.page_count * like[0].numel() * dtype.itemsize)
        return torch.from_numpy(memory).view(dtype).view(shape)
