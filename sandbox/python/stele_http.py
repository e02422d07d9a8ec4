"""HTTP for a Python activity, over `wasi:http`. Runs in the guest."""

import json as jsonlib
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from componentize_py_types import Err
from wit_world.imports import wasi_http_outgoing_handler as handler
from wit_world.imports import wasi_http_types as http
from wit_world.imports import wasi_io_streams as streams


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # by names in lower case
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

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
    """Any status is a response. Raises `ConnectionError` if the request fails or is refused."""
    fields = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body, fields = jsonlib.dumps(json), {"content-type": "application/json"} | fields
    try:
        request = _request(method, url, fields)
        _write(request.body(), body.encode() if isinstance(body, str) else body)
        pending = handler.handle(request, None)
        pending.subscribe().block()
        outcome = pending.get().value
        if isinstance(outcome, Err):
            raise outcome
    except Err as error:
        cause = getattr(error.value, "value", None) or type(error.value).__name__
        raise ConnectionError(cause.rpartition("Code_")[2]) from None
    response = outcome.value
    received = {name: value.decode("latin-1") for name, value in response.headers().entries()}
    return Response(response.status(), received, _read(response.consume()))


def _request(method: str, url: str, fields: dict[str, str]) -> Any:
    parts = urlsplit(url)
    entries = [(name, value.encode()) for name, value in fields.items()]
    request = http.OutgoingRequest(http.Fields.from_list(entries))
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
