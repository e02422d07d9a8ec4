"""Implements outgoing `wasi:http` with the `fetch` host call. Bodies are buffered whole."""

import base64
import re
from collections.abc import Iterable
from time import monotonic
from typing import Any

from sandbox.component.host_calls import (
    HostCalls,
    HostError,
    ImportTable,
    err,
    ok,
    resource_methods,
)
from sandbox.component.streams import NEVER, BufferOwner, InputStream, OutputStream, Pollable
from sandbox.component.wasi import WasiState

Entries = Iterable[tuple[str, bytes]]

_TYPES = "wasi:http/types"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ENTRY_SIZE = 128  # what a header costs beside its text
_DENIED = "ErrorCode::HttpRequestDenied"


class Fields(BufferOwner):
    """The `fields` resource: a list of HTTP headers."""

    def __init__(self, system: WasiState, entries: Entries = (), frozen: bool = False) -> None:
        super().__init__(system.budget)
        self._system = system
        self._frozen = frozen
        self._entries: list[tuple[str, bytes]] = []
        self._add(entries)

    def get(self, name: str) -> list[bytes]:
        return [value for key, value in self._entries if key.lower() == name.lower()]

    def has(self, name: str) -> bool:
        return bool(self.get(name))

    def set(self, name: str, values: list[bytes]) -> object:
        entries = [(name, value) for value in values]
        if refusal := self._refusal([(name, b""), *entries]):
            return refusal
        self._entries = [entry for entry in self._entries if entry[0].lower() != name.lower()]
        return self._add(entries)

    def delete(self, name: str) -> object:
        return self.set(name, [])

    def append(self, name: str, value: bytes) -> object:
        return self._refusal([(name, value)]) or self._add([(name, value)])

    def entries(self) -> list[tuple[str, bytes]]:
        return self._entries

    def clone(self, frozen: bool = False) -> "Fields":
        return Fields(self._system, self._entries, frozen)

    def _add(self, entries: Entries) -> object:
        for name, value in entries:
            self.hold(len(name) + len(value) + _ENTRY_SIZE)
            self._entries.append((name, value))
        return ok()

    def _refusal(self, entries: Entries) -> object:
        return err("immutable") if self._frozen else _syntax_error(entries)


def _syntax_error(entries: Entries) -> object:
    valid = all(_TOKEN.fullmatch(n) and not re.search(rb"[\0\r\n]", v) for n, v in entries)
    return None if valid else err("invalid_syntax")


class PropertyResource(BufferOwner):
    """A resource whose every property has a getter and a setter."""

    def __init__(self, system: WasiState, **properties: Any) -> None:
        super().__init__(system.budget)
        self.properties = properties


def _properties(resource: str, names: str) -> ImportTable:
    def accessors(name: str) -> ImportTable:
        def set(_: WasiState, target: PropertyResource, value: object) -> object:
            target.hold(len(repr(value)))
            target.properties[name] = value
            return ok()

        return {
            f"{_TYPES}.[method]{resource}.{name}": lambda _, target: target.properties.get(name),
            f"{_TYPES}.[method]{resource}.set-{name}": set,
        }

    return {key: serve for name in names.split() for key, serve in accessors(name).items()}


class OutgoingRequest(PropertyResource):
    """The `outgoing-request` resource."""

    def __init__(self, system: WasiState, headers: Fields) -> None:
        super().__init__(system, method="get")
        self._system = system
        self._headers = headers.clone(frozen=True)
        self.content: OutgoingBody | None = None

    def headers(self) -> Fields:
        return self._headers

    def body(self) -> object:
        if self.content:
            return err()
        self.content = OutgoingBody(self._system)
        return ok(self.content)

    def url(self) -> str | None:
        scheme = _case(self.properties.get("scheme") or "https").lower()
        authority = self.properties.get("authority")
        path = self.properties.get("path-with-query")
        if not authority or re.search(r"[/?#\\]", authority) or (path and path[0] not in "/?"):
            return None
        return f"{scheme}://{authority}{path or '/'}"

    def describe(self) -> dict[str, Any]:
        """Returns the body of the `fetch` host call for this request."""
        headers: dict[str, list[str]] = {}
        for name, value in self._headers.entries():
            # The host takes a value as text with one character for each byte.
            headers.setdefault(name.lower(), []).append(value.decode("latin-1"))
        return {
            "method": _case(self.properties["method"]).upper(),
            "url": self.url(),
            "headers": [(n, ("; " if n == "cookie" else ", ").join(v)) for n, v in headers.items()],
            "binary": (self.content and self.content.data) or None,
        }


def _case(variant: Any) -> str:
    """The text of a method or a scheme."""
    return str(variant["other"] if isinstance(variant, dict) else variant)


class OutgoingBody(BufferOwner):
    """The `outgoing-body` resource. The request is sent once its body is finished."""

    def __init__(self, system: WasiState) -> None:
        super().__init__(system.budget)
        self._system = system
        self._streamed = False
        self.data = bytearray()
        self.finished = False
        self.exchange: FutureResponse | None = None  # which waits for this to be finished

    def write(self) -> object:
        if self._streamed:
            return err()
        self._streamed = True
        return ok(OutputStream(self._system.poller, self._take))

    def finish(self, trailers: Fields | None) -> HostCalls[object]:
        if trailers and trailers.entries():
            return err({"internal_error": "Trailers cannot be sent. Use headers."})
        self.finished = True
        exchange = self.exchange
        self.exchange = None
        if exchange:
            yield from exchange.send()
        return ok()

    def _take(self, data: bytes) -> HostCalls[None]:
        self.hold(len(data))
        self.data += data
        yield from ()


class FutureResponse(Pollable):
    """The `future-incoming-response` resource, which is also its own pollable."""

    def __init__(
        self, system: WasiState, request: OutgoingRequest, options: PropertyResource | None
    ) -> None:
        super().__init__(system.poller, NEVER)
        self._system = system
        self._taken = False
        self._operation_id = 0
        self._request: OutgoingRequest | None = request
        self._outcome = err("HTTP_response_timeout")
        self._timeouts = options.properties if options else {}

    def send(self) -> HostCalls[None]:
        request = self._request
        self._request = None
        assert request is not None
        if first_byte := self._timeouts.get("first-byte-timeout"):
            self.due = (
                monotonic() + (first_byte + (self._timeouts.get("connect-timeout") or 0)) / 1e9
            )
        try:
            self._operation_id = yield from self.poller.begin(
                "fetch", request.describe(), self._end
            )
        except HostError as refused:
            self._end({"failed": str(refused)})

    def subscribe(self) -> Pollable:
        return self

    def get(self) -> HostCalls[object]:
        if not (yield from self.ready()):
            return None
        if self._taken:
            return err()
        yield from self.poller.abandon(self._operation_id)
        self._taken = True
        outcome = self._outcome
        self._outcome = {}
        return ok(outcome)

    def _end(self, result: dict[str, Any]) -> None:
        self.due = 0.0
        if (failed := result.get("failed")) is None:
            self._outcome = ok(IncomingResponse(self._system, result))
        else:
            self._outcome = err(
                "HTTP_request_denied" if failed == _DENIED else {"internal_error": failed}
            )


class IncomingResponse:
    """The `incoming-response` resource."""

    def __init__(self, system: WasiState, incoming: dict[str, Any]) -> None:
        entries = [(name.lower(), value.encode("latin-1")) for name, value in incoming["headers"]]
        self._status: int = incoming["status"]
        self._headers = Fields(system, entries, frozen=True)
        text = incoming.get("text")
        data = base64.b64decode(incoming["binary"]) if text is None else text.encode()
        self._body: IncomingBody | None = IncomingBody(system, data)

    def status(self) -> int:
        return self._status

    def headers(self) -> Fields:
        return self._headers

    def consume(self) -> object:
        body = self._body
        self._body = None
        return ok(body) if body else err()


class IncomingBody(BufferOwner):
    """The `incoming-body` resource."""

    def __init__(self, system: WasiState, data: bytes) -> None:
        super().__init__(system.budget)
        self.hold(len(data))
        self._poller = system.poller
        self._data: bytes | None = data

    def stream(self) -> object:
        data = self._data
        self._data = None
        return err() if data is None else ok(InputStream(self._poller, data, self))


class Trailers(Pollable):
    """The `future-trailers` resource. It is always empty, as the HTTP client drops trailers."""

    _taken = False

    def subscribe(self) -> Pollable:
        return self

    def get(self) -> object:
        taken = self._taken
        self._taken = True
        return err() if taken else ok(ok(None))


def _handle(
    system: WasiState, request: OutgoingRequest, options: PropertyResource | None
) -> HostCalls[object]:
    if request.url() is None:
        return err("HTTP_request_URI_invalid")
    exchange = FutureResponse(system, request, options)
    if request.content and not request.content.finished:
        request.content.exchange = exchange
    else:
        yield from exchange.send()
    return ok(exchange)


HTTP: ImportTable = {
    "wasi:http/outgoing-handler.handle": _handle,
    f"{_TYPES}.http-error-code": lambda *_: None,
    f"{_TYPES}.[constructor]fields": lambda system: Fields(system),
    f"{_TYPES}.[static]fields.from-list": (
        lambda system, entries: _syntax_error(entries) or ok(Fields(system, entries))
    ),
    **resource_methods(_TYPES, "fields", Fields, "get has set delete append entries clone"),
    f"{_TYPES}.[constructor]outgoing-request": OutgoingRequest,
    **resource_methods(_TYPES, "outgoing-request", OutgoingRequest, "headers body"),
    **_properties("outgoing-request", "method scheme authority path-with-query"),
    f"{_TYPES}.[constructor]request-options": PropertyResource,
    **_properties("request-options", "connect-timeout first-byte-timeout between-bytes-timeout"),
    **resource_methods(_TYPES, "outgoing-body", OutgoingBody, "write"),
    f"{_TYPES}.[static]outgoing-body.finish": lambda _, body, trailers: body.finish(trailers),
    **resource_methods(_TYPES, "future-incoming-response", FutureResponse, "subscribe get"),
    **resource_methods(_TYPES, "incoming-response", IncomingResponse, "status headers consume"),
    **resource_methods(_TYPES, "incoming-body", IncomingBody, "stream"),
    f"{_TYPES}.[static]incoming-body.finish": lambda system, _: Trailers(system.poller),
    **resource_methods(_TYPES, "future-trailers", Trailers, "subscribe get"),
}
