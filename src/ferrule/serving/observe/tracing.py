"""One OpenTelemetry span for each request, within the caller's trace. It needs the extra `otel`."""

from __future__ import annotations

import importlib
import os
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ferrule.admission.request_input import RequestInput
from ferrule.serving.job import Job, Observer
from ferrule.serving.reports import finish_reason

_PHASES = {"queue": "time_in_queue", "prefill": "time_in_model_prefill", "decode": "time_in_model_decode"}
_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "n", "seed", "presence_penalty", "frequency_penalty")


def _operation(request_input: RequestInput) -> str:
    if request_input.task != "generate":
        return "embeddings" if request_input.task == "embed" else request_input.task
    return "text_completion" if request_input.messages is None else "chat"


def _exporter(endpoint: str) -> Any:
    """Over gRPC, as vLLM and SGLang send, unless the environment or the address says HTTP."""
    stated = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    over_http = stated.startswith("http") if stated else endpoint.rstrip("/").endswith(("/v1/traces", ":4318"))
    address = endpoint.replace("grpc://", "http://") if "://" in endpoint else f"http://{endpoint}"
    if over_http and not urlsplit(address).path.strip("/"):
        address = address.rstrip("/") + "/v1/traces"
    module = importlib.import_module(
        f"opentelemetry.exporter.otlp.proto.{'http' if over_http else 'grpc'}.trace_exporter"
    )
    return module.OTLPSpanExporter(address, timeout=5)


class Tracing(Observer):
    def __init__(self, endpoint: str, model_name: str) -> None:
        self._model_name = model_name
        service = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "ferrule")})
        self._provider = TracerProvider(resource=service, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(endpoint)))
        self._tracer = self._provider.get_tracer("ferrule")

    def finished(self, job: Job) -> None:
        parent = TraceContextTextMapPropagator().extract(dict(job.caller.headers))
        attributes = {f"gen_ai.{name}": value for name, value in self._attributes(job).items()}
        attributes |= {"error.type": job.error.kind} if job.error else {}
        span = self._tracer.start_span(
            "llm_request", parent, SpanKind.SERVER, attributes, start_time=int(job.created * 1e9)
        )
        if job.error:
            span.set_status(StatusCode.ERROR, f"{job.error.param or 'request'}: {job.error.summary}")
        span.end(int((job.created + job.seconds) * 1e9))

    def close(self) -> None:
        self._provider.shutdown()

    def _attributes(self, job: Job) -> dict[str, Any]:
        """Under OpenTelemetry's names, and under vLLM's older ones where they differ."""
        adapter = job.requests[0].adapter if job.requests else None
        attributes: dict[str, Any] = {
            "provider.name": "ferrule",
            "request.id": job.id,
            "request.model": adapter.name if adapter else self._model_name,
            "request.stream": job.caller.stream,
            "response.id": job.id,
            "response.model": self._model_name,
            "response.finish_reasons": [finish_reason(job, answer) or "error" for answer in job.answers],
            "usage.input_tokens": job.prompt_tokens,
            "usage.output_tokens": job.completion_tokens,
            "usage.cache_read.input_tokens": job.cached_tokens,
            "usage.prompt_tokens": job.prompt_tokens,
            "usage.completion_tokens": job.completion_tokens,
            "usage.cached_tokens": job.cached_tokens,
            "latency.e2e": job.seconds,
        }
        if job.inputs:
            attributes["operation.name"] = _operation(job.inputs[0])
        if job.requests:
            sampling, content = job.requests[0].sampling, job.contracts[0].content
            attributes |= {f"request.{name}": getattr(sampling, name) for name in _SAMPLING}
            attributes["request.choice.count"] = sampling.n
            if not job.requests[0].pooling:
                attributes["output.type"] = "json" if content and content.kind == "json" else "text"
            phases = job.answers[0].phases(job.arrived)
            attributes |= {f"latency.{_PHASES[name]}": seconds for name, seconds in phases.items()}
            if "decode" in phases:
                attributes["latency.time_to_first_token"] = phases["queue"] + phases["prefill"]
                if job.caller.stream:
                    attributes["response.time_to_first_chunk"] = attributes["latency.time_to_first_token"]
                attributes["latency.time_in_model_inference"] = phases["prefill"] + phases["decode"]
        return attributes
