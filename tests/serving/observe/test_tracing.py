"""Spans arrive at OTLP receivers on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from ferrule import LLM, SamplingParams
from tests.support import ServerProcess

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@contextmanager
def over_grpc(received):
    class Receiver(service.TraceServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return messages.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"grpc://127.0.0.1:{port}"
    server.stop(0)


@contextmanager
def over_http(received):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(
                messages.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        server.shutdown()


@pytest.mark.parametrize("receiver", [over_grpc, over_http])
@pytest.mark.full
def test_a_span_joins_the_callers_trace(tiny_model, receiver):
    received = []
    with receiver(received) as endpoint, ServerProcess(tiny_model, "--otlp-traces-endpoint", endpoint) as server:
        body = {"prompt": [5, 6], "max_tokens": 3, "ignore_eos": True, "rid": "traced"}
        server.http.post("/v1/completions", json=body, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        server.http.post("/v1/completions", json={"prompt": ""})
    served, refused = (span for each in received for span in each.resource_spans[0].scope_spans[0].spans)
    assert (served.name, served.trace_id.hex(), served.parent_span_id.hex()) == ("llm_request", TRACE, PARENT)
    values = {each.key.removeprefix("gen_ai."): each.value for each in served.attributes}
    assert (values["request.id"].string_value, values["usage.completion_tokens"].int_value) == ("traced", 3)
    assert 0 < values["latency.time_to_first_token"].double_value < values["latency.e2e"].double_value
    assert [values[f"usage.{kind}_tokens"].int_value for kind in ("input", "output")] == [2, 3]
    current = [values[name].string_value for name in ("operation.name", "provider.name", "response.id", "output.type")]
    assert current == ["text_completion", "ferrule", "traced", "text"]
    assert {each.key: each.value.string_value for each in refused.attributes}["error.type"] == "BadRequestError"
    assert (refused.status.message, refused.parent_span_id) == ("prompt: is empty", b"")


def test_the_python_api_joins_a_trace_too(tiny_model):
    received, headers = [], {"Traceparent": f"00-{TRACE}-{PARENT}-01"}
    with over_http(received) as endpoint, LLM(str(tiny_model), otlp_traces_endpoint=endpoint) as llm:
        llm.chat([{"role": "user", "content": "Hi"}], SamplingParams(max_tokens=1), trace_headers=headers)
    (span,) = received[0].resource_spans[0].scope_spans[0].spans
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
