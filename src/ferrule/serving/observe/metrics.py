"""Prometheus metrics. Each is measured once, and exported under vLLM's and SGLang's names for it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from ferrule.admission.gate import Gate
from ferrule.core.errors import InvalidAnswer
from ferrule.core.output import Output
from ferrule.core.settings import Settings
from ferrule.engine.loop import Engine
from ferrule.serving.answer import Answer
from ferrule.serving.job import Job, Observer

M = TypeVar("M", Counter, Gauge, Histogram)

_SECONDS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_TOKENS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000)
_THROUGHPUT_SECONDS = 10


class _Read(Collector):
    """A counter that something else keeps."""

    def __init__(self, meaning: str, read: Callable[[], float]) -> None:
        self._meaning, self._read = meaning, read

    def collect(self) -> Iterator[Metric]:
        metric = Metric("m", self._meaning, "counter")
        metric.add_sample("m_total", {}, self._read())
        yield metric


class _AdaptersInUse(Collector):
    def __init__(self, engine: Engine, is_enabled: bool) -> None:
        self._engine, self._is_enabled = engine, is_enabled

    def collect(self) -> Iterator[Metric]:
        stats = self._engine.stats()
        labels = {
            "max_lora": str(stats.max_running if self._is_enabled else 0),
            "running_lora_adapters": ",".join(stats.running_adapters),
            "waiting_lora_adapters": ",".join(stats.waiting_adapters),
        }
        metric = Metric("m", "Adapters in use.", "gauge")
        # Routers take the series with the latest time.
        metric.add_sample("m", labels, time.time() if self._is_enabled else 1)
        yield metric


class Metrics(Observer, Collector):
    def __init__(self, settings: Settings, engine: Engine, gate: Gate, dropped_log_lines: Callable[[], int]) -> None:
        self._rank = str(settings.data_parallel_rank)
        self._replica = {"dp_rank": self._rank} if settings.data_parallel_size > 1 else {}
        self._model_name, self._process = settings.name, ProcessCollector(registry=None)
        self._exported: list[tuple[Any, list[str]]] = []
        self._recent: deque[tuple[float, int]] = deque()
        self._cached_total = self._prompt_total = 0
        self._declare_state(engine, dropped_log_lines)
        self._declare_counters()
        self._declare_histograms()
        self._declare_inputs(engine, gate)
        gate.compiler.on_compiled, engine.on_step = self._compiled, self._step_sizes.observe
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)

    def _declare_state(self, engine: Engine, dropped_log_lines: Callable[[], int]) -> None:
        def gauge(names: str, meaning: str, read: Callable[[], float]) -> None:
            self._declare(Gauge, names, meaning).set_function(read)

        stats = engine.stats
        gauge("vllm:num_requests_running sglang:num_running_reqs", "Sequences running.", lambda: stats().running)
        gauge("vllm:num_requests_waiting sglang:num_queue_reqs", "Sequences waiting.", lambda: stats().waiting)
        usage_names = "vllm:kv_cache_usage_perc vllm:gpu_cache_usage_perc sglang:token_usage"
        gauge(usage_names, "Share of KV pages that requests hold.", lambda: stats().usage)
        gauge(
            "sglang:cache_hit_rate",
            "Share of prompt tokens found cached.",
            lambda: self._cached_total / (self._prompt_total or 1),
        )
        gauge("sglang:gen_throughput", "Tokens generated a second, lately.", self._throughput)
        layout = {"block_size": stats().page_size, "num_gpu_blocks": stats().page_count}
        self._declare(Gauge, "vllm:cache_config_info", "The KV cache.", labelnames=list(layout)).labels(**layout).set(1)
        self._exported += [
            (_Read("Sequences preempted.", lambda: stats().preemptions), ["vllm:num_preemptions"]),
            (_Read("Log lines lost to a slow or failing target.", dropped_log_lines), ["ferrule_log_lines_dropped"]),
        ]

    def _declare_inputs(self, engine: Engine, gate: Gate) -> None:
        self._exported.append((_AdaptersInUse(engine, gate.adapters.is_enabled), ["vllm:lora_requests_info"]))
        if image_cache := gate.prompts.image_cache:
            self._declare(Gauge, "ferrule_mm_cache_bytes", "Held for images.").set_function(
                lambda: image_cache.cached_bytes
            )
            self._exported += [
                (_Read("Images looked up.", lambda: image_cache.queries), ["vllm:mm_cache_queries"]),
                (_Read("Images found cached.", lambda: image_cache.hits), ["vllm:mm_cache_hits"]),
            ]

    def counter(self, names: str, meaning: str, *labels: str) -> Counter:
        return self._declare(Counter, names, meaning, labelnames=labels)

    def _declare_counters(self) -> None:
        counter = self.counter
        self._prompt_tokens = counter(
            "vllm:prompt_tokens sglang:prompt_tokens vllm:prefix_cache_queries", "Prompt tokens."
        )
        self._cached_tokens = counter("vllm:prefix_cache_hits", "Prompt tokens found cached.")
        self._generated = counter("vllm:generation_tokens sglang:generation_tokens", "Tokens generated.")
        self._choices = counter("vllm:request_success", "Choices finished.", "finished_reason")
        self._requests = counter("sglang:num_requests", "Requests admitted and ended.")
        self._aborted = counter("sglang:num_aborted_requests", "Requests aborted.")
        self._errors = counter("ferrule_request_errors", "Requests refused or failed.", "status")
        self._closed = counter("ferrule_closed_answers", "Answers closed early.")
        self._invalid = counter("ferrule_invalid_answers", "Answers withheld by the final check.")
        self._forced = counter("ferrule_forced_tokens", "Tokens written by a constraint, without sampling.")
        self._drafted = counter("ferrule_drafted_tokens", "Tokens guessed ahead.")
        self._accepted = counter("ferrule_accepted_draft_tokens", "Guessed tokens that proved right.")
        self._compilations = counter("ferrule_grammar_compilations", "Constraints compiled.", "outcome")
        for reason in ("stop", "length", "abort"):
            self._choices.labels(reason)

    def _declare_histograms(self) -> None:
        def seconds(names: str, meaning: str) -> Histogram:
            return self._declare(
                Histogram, " ".join(f"{name}_seconds" for name in names.split()), meaning, buckets=_SECONDS
            )

        def tokens(names: str, meaning: str) -> Histogram:
            return self._declare(Histogram, names, meaning, buckets=_TOKENS)

        self._first_token = seconds(
            "vllm:time_to_first_token sglang:time_to_first_token", "From arrival to the first token."
        )
        older_names = "vllm:time_per_output_token sglang:time_per_output_token"
        self._between = seconds(f"vllm:inter_token_latency sglang:inter_token_latency {older_names}", "Between tokens.")
        self._pace = seconds("vllm:request_time_per_output_token", "An answer's mean time for a token after its first.")
        self._whole = seconds("vllm:e2e_request_latency sglang:e2e_request_latency", "From arrival to the end.")
        self._queued = seconds("vllm:request_queue_time sglang:queue_time", "From arrival to the first step.")
        self._prefill = seconds("vllm:request_prefill_time", "From the first step to the first token.")
        self._decode = seconds("vllm:request_decode_time", "From the first token to the last.")
        self._compiling = seconds("ferrule_grammar_compile", "To compile a constraint.")
        self._prompt_sizes = tokens("vllm:request_prompt_tokens sglang:prompt_tokens_histogram", "Tokens in a prompt.")
        self._answer_sizes = tokens(
            "vllm:request_generation_tokens sglang:generation_tokens_histogram", "Tokens in an answer."
        )
        self._longest = tokens("vllm:request_max_num_generation_tokens", "Tokens in a request's longest answer.")
        self._step_sizes = tokens("vllm:iteration_tokens_total", "Tokens computed in one step of the engine.")

    def _declare(self, kind: type[M], names: str, meaning: str, **options: Any) -> M:
        metric = kind("m", meaning, registry=None, **options)
        self._exported.append((metric, names.split()))
        return metric

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for metric in self._process.collect():
            metric.samples = [sample._replace(labels=self._replica) for sample in metric.samples]
            yield metric
        for source, names in self._exported:
            (measured,) = source.collect()
            for name in [*names, *(name.replace(":", "_") for name in names if name.startswith("sglang:"))]:
                metric = Metric(name, measured.documentation, measured.type)
                labels = {"model_name": self._model_name} | (
                    {"engine": self._rank} if name.startswith("vllm:") else self._replica
                )
                for sample in measured.samples:
                    if sample.name != "m_created":
                        metric.add_sample(name + sample.name.removeprefix("m"), labels | sample.labels, sample.value)
                yield metric

    def advanced(self, job: Job, before: Answer, output: Output) -> None:
        count = len(output.tokens)
        if output.started is not None and before.started is None and output.choice == 0:
            length = job.requests[before.prompt_index].input_length
            self._prompt_tokens.inc(length)
            self._cached_tokens.inc(output.cached_tokens)
            self._prompt_total, self._cached_total = (
                self._prompt_total + length,
                self._cached_total + output.cached_tokens,
            )
        if not count:
            return
        self._generated.inc(count)
        self._forced.inc(output.origins.count("forced") + output.origins.count("closing"))
        self._drafted.inc(output.drafted)
        self._accepted.inc(output.accepted)
        self._recent.append((output.time, count))
        self._forget_old_outputs()
        if before.last_token is None:
            self._first_token.observe(output.time - job.arrived)
        else:
            for _ in range(count):
                self._between.observe((output.time - before.last_token) / count)

    def finished(self, job: Job) -> None:
        if job.aborted:
            self._aborted.inc()
        elif job.error:
            self._errors.labels(job.error.status).inc()
            self._invalid.inc(isinstance(job.error, InvalidAnswer))
        if not (prompt_lengths := job.prompt_lengths):
            return
        self._requests.inc()
        self._whole.observe(job.seconds)
        self._longest.observe(max(len(answer.tokens) for answer in job.answers))
        for answer in job.answers:
            self._choices.labels(answer.finish.reason if answer.finish else "error").inc()
            self._closed.inc(answer.closed_early)
            self._prompt_sizes.observe(prompt_lengths[answer.prompt_index])
            self._answer_sizes.observe(len(answer.tokens))
            phases = answer.phases(job.arrived)
            if "decode" in phases and len(answer.tokens) > 1:
                self._pace.observe(phases["decode"] / (len(answer.tokens) - 1))
            for name, seconds in phases.items():
                {"queue": self._queued, "prefill": self._prefill, "decode": self._decode}[name].observe(seconds)

    def _compiled(self, outcome: str, seconds: float) -> None:
        self._compilations.labels(outcome).inc()
        self._compiling.observe(seconds)

    def _forget_old_outputs(self) -> None:
        while self._recent and self._recent[0][0] < time.monotonic() - _THROUGHPUT_SECONDS:
            self._recent.popleft()

    def _throughput(self) -> float:
        self._forget_old_outputs()
        return sum(count for _, count in self._recent) / _THROUGHPUT_SECONDS
