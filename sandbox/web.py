"""What the scripts of js/web/ ask of the host, apart from the network. Bytes cross as base64."""

import codecs
import hashlib
import hmac
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Struct

Hash = Literal["SHA-1", "SHA-256", "SHA-384", "SHA-512"]
UrlField = Literal[
    "href", "protocol", "username", "password", "host",
    "hostname", "port", "pathname", "search", "hash",
]  # fmt: skip


class Outgoing(Struct):
    ticket: int
    method: str
    url: str
    headers: list[tuple[str, str]]
    text: str | None = None
    binary: bytes | None = None


class _Decoding(Struct):
    data: bytes
    encoding: Literal["utf-8", "utf-16le", "utf-16be"]
    fatal: bool
    stream: bool


class _Digesting(Struct):
    hash: Hash
    data: bytes
    key: bytes | None = None


class _Url(Struct):
    href: str
    base: str | None = None
    change: tuple[UrlField, str] | None = None


def _decode(request: _Decoding) -> tuple[str, bytes] | None:
    """The text and any unfinished character's bytes, or nothing if the data is invalid."""
    decoder = codecs.getincrementaldecoder(request.encoding)(
        "strict" if request.fatal else "replace"
    )
    try:
        return decoder.decode(request.data, not request.stream), decoder.getstate()[0]
    except UnicodeDecodeError:
        return None


def _digest(request: _Digesting) -> bytes:
    name = request.hash.replace("-", "").lower()
    if request.key is None:
        return hashlib.new(name, request.data).digest()
    return hmac.digest(request.key, request.data, name)


def _url(request: _Url) -> dict[str, str] | None:
    import ada_url

    try:
        href = (
            request.href if request.base is None else ada_url.join_url(request.base, request.href)
        )
        url = ada_url.URL(href)
    except ValueError:
        return None
    try:
        if request.change:
            setattr(url, *request.change)
    except ValueError:
        pass  # the standard ignores an invalid part
    return {field: getattr(url, field) for field in (*get_args(UrlField), "origin")}


def _service(request_type: Any, serve: Callable[[Any], object]) -> Callable[[bytes], object]:
    decode = msgspec.json.Decoder(request_type).decode
    return lambda body: serve(decode(body))


SERVICES = {
    "entropy": _service(Annotated[int, msgspec.Meta(ge=0, le=65536)], os.urandom),
    "encode": _service(str, str.encode),
    "decode": _service(_Decoding, _decode),
    "digest": _service(_Digesting, _digest),
    "url": _service(_Url, _url),
}
