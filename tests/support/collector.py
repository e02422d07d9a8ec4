"""An OTLP receiver on loopback, and tracing for the engine's processes inside a test."""

import asyncio
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span as OtlpSpan

from tests.support.engine import until
from workers.tracing.setup import tracing

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
CALLER = "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"


class Span(NamedTuple):
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    attributes: dict
    is_error: bool
    service: str

    @property
    def label(self):
        name = self.name.replace("t:app/api.", "")
        outcome = self.attributes.get("stele.outcome") or self.attributes.get("error.type", "ok")
        return name if outcome == "ok" else f"{name} ({outcome})"


class Collector:
    """Receives spans. While `is_answering` is clear, requests hang."""

    def __init__(self):
        self.spans = []
        self.received = b""
        self.headers = {}
        self.requests = 0
        self.is_answering = threading.Event()
        self.is_answering.set()
        self._tasks = []
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.requests += 1
                collector.is_answering.wait()
                collector._take(body, self.headers)
                with contextlib.suppress(OSError):
                    self.send_response(200)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }

    async def trace(self, process):
        """Has a worker or a server export spans, as the real ones do. Returns that task."""

        async def export():
            async with tracing(process.context):
                await asyncio.Future()

        self._tasks.append(task := asyncio.create_task(export()))
        await until(lambda: process.context.network.tracer)
        return task

    async def flush(self):
        """Stops the tracing, which exports all that is left."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def wait_for(self, count):
        await until(lambda: len(self.spans) >= count)

    def tree(self, trace=TRACE):
        """A trace's spans as indented lines, in order of their start. Fails on a repeated span."""
        spans = sorted((span for span in self.spans if span.trace == trace), key=lambda s: s.start)
        ids = {span.id for span in spans}
        assert len(ids) == len(spans)

        def lines(span, indent):
            yield indent + span.label
            for child in spans:
                if child.parent == span.id:
                    yield from lines(child, indent + "  ")

        return [line for span in spans if span.parent not in ids for line in lines(span, "")]

    def named(self, label):
        [span] = [span for span in self.spans if span.label == label]
        return span

    def close(self):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    def _take(self, body, headers):
        spans = [
            _read_span(span, _values(group.resource.attributes)["service.name"])
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        with self._lock:
            self.headers = headers
            self.received += body
            self.spans += spans


@pytest.fixture
async def collector(monkeypatch):
    """A receiver that this process's OTEL_* variables name. Ask for it after the engine."""
    collector = Collector()
    for name, value in collector.variables.items():
        monkeypatch.setenv(name, value)
    yield collector
    await collector.flush()
    collector.close()


def _values(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


def _read_span(span, service):
    return Span(
        span.name,
        OtlpSpan.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _values(span.attributes),
        span.status.code == span.status.STATUS_CODE_ERROR,
        service,
    )
