"""HTTP for a Python activity, over `wasi:http`. Runs in the guest."""

import json as jsonlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from componentize_py_types import Err
from stele_adapter import checks
from wit_world.imports import wasi_http_outgoing_handler as handler
from wit_world.imports import wasi_http_types as http
from wit_world.imports import wasi_io_streams as streams

_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]+)""", re.I)


class Headers(dict[str, str]):
    """A response's headers, by names in any case. The values of a repeated one are joined."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in entries:
            self._values.setdefault(name.lower(), []).append(value)
        super().__init__((name, ", ".join(values)) for name, values in self._values.items())

    def get_all(self, name: str) -> list[str]:
        """Returns each value of a header. Use it for `Set-Cookie`, whose values hold commas."""
        return list(self._values.get(name.lower(), ()))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name.lower())


class Response(NamedTuple):
    """An HTTP response, with its whole body."""

    status: int
    headers: Headers
    body: bytes

    @property
    def text(self) -> str:
        """The body, decoded by the charset of its `Content-Type`, or else as UTF-8."""
        charset = _CHARSET.search(self.headers.get("content-type", ""))
        try:
            return self.body.decode(charset[1] if charset else "utf-8", errors="replace")
        except LookupError:
            return self.body.decode()  # strictly, as this is only a guess

    def json(self) -> Any:
        return jsonlib.loads(self.body)


def fetch(
    url: str,
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes | str = b"",
    json: object = None,
) -> Response:
    """Sends a request, and returns the response whatever its status.

    Raises `ConnectionError` if the request fails or is refused.
    """
    fields = [_field(name, value) for name, value in (headers or {}).items()]
    if json is not None:
        if body:
            raise TypeError("fetch() was given both body and json. Give one.")
        body = jsonlib.dumps(json, allow_nan=False)
        if all(name != "content-type" for name, _ in fields):
            fields.append(("content-type", b"application/json"))
    data = body.encode() if isinstance(body, str) else body
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"fetch(): body must be bytes or a str, not {type(body).__name__}.")
    checks.apply(checks.check_string, url, "fetch(): url")
    checks.apply(checks.check_string, method, "fetch(): method")
    try:
        request = _request(method, url, fields)
        _write(request.body(), bytes(data))
        pending = handler.handle(request, None)
        pending.subscribe().block()
        outcome = pending.get().value
        if isinstance(outcome, Err):
            raise outcome
    except Err as error:
        cause = getattr(error.value, "value", None) or type(error.value).__name__
        raise ConnectionError(cause.rpartition("Code_")[2]) from None
    response = outcome.value
    entries = response.headers().entries()
    received = Headers((name, value.decode("latin-1")) for name, value in entries)
    return Response(response.status(), received, _read(response.consume()))


def _field(name: str, value: str) -> tuple[str, bytes]:
    """Encodes a header as Latin-1, so that a value that was received goes back unchanged."""
    checks.apply(checks.check_string, name, "fetch(): a header's name")
    checks.apply(checks.check_string, value, f"fetch(): the header {name}")
    try:
        return name.lower(), value.encode("latin-1")
    except UnicodeEncodeError:
        raise ValueError(
            f"fetch(): the header {name} has a character outside Latin-1. "
            "Encode it, as with urllib.parse.quote."
        ) from None


def _request(method: str, url: str, fields: list[tuple[str, bytes]]) -> Any:
    parts = urlsplit(url)
    request = http.OutgoingRequest(http.Fields.from_list(fields))
    request.set_method(http.Method_Other(method))
    request.set_scheme(http.Scheme_Other(parts.scheme))
    request.set_authority(parts.netloc)
    request.set_path_with_query(f"{parts.path}?{parts.query}" if parts.query else parts.path)
    return request


def _write(body: Any, data: bytes) -> None:
    with body.write() as stream:
        room = stream.check_write()
        for at in range(0, len(data), room):
            stream.write(data[at : at + room])
    http.OutgoingBody.finish(body, None)


def _read(body: Any) -> bytes:
    chunks = []
    with body.stream() as stream:
        while True:
            try:
                chunks.append(stream.blocking_read(1 << 20))
            except Err as error:
                if isinstance(error.value, streams.StreamError_Closed):
                    return b"".join(chunks)
                raise
