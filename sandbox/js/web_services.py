"""The host calls of scripts/web/, apart from `fetch`. Bytes are sent as base64."""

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

# On the web, each of these labels stands for the superset that Windows uses.
_WINDOWS_1252_LABELS = ("windows-1252", "cp1252", "iso-8859-1", "latin1", "us-ascii", "ascii")
_WINDOWS_1252 = {
    byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)
}
_CODECS = {
    **{f"windows-{page}": f"cp{page}" for page in (874, *range(1250, 1259))},
    **{f"iso-8859-{part}": f"iso8859-{part}" for part in range(2, 17) if part != 12},
    **{name: name for name in ("koi8-r", "koi8-u", "euc-jp", "utf-16", "utf-16le", "utf-16be")},
    **dict.fromkeys(("gb2312", "gbk", "gb18030"), "gb18030"),
    **dict.fromkeys(("shift_jis", "windows-31j"), "cp932"),
    "big5": "big5hkscs",
    "euc-kr": "cp949",
}


class Outgoing(Struct):
    """An HTTP request that a guest asks the host to send."""

    operation_id: int
    method: str
    url: str
    headers: list[tuple[str, str]]  # each character of a value is one byte
    text: str | None = None
    binary: bytes | None = None
    redirect: str | None = None  # fetch's option, if it was given
    streams: bool = False  # whether the response may come before all of its body


class _DecodeRequest(Struct):
    data: bytes
    encoding: Literal["utf-8", "utf-16le", "utf-16be"]
    fatal: bool
    stream: bool


class _LegacyDecodeRequest(Struct):
    data: bytes
    charset: str


class _DigestRequest(Struct):
    hash: Hash
    data: bytes
    key: bytes | None = None


class _UrlRequest(Struct):
    href: str
    base: str | None = None
    change: tuple[UrlField, str] | None = None


def _decode(request: _DecodeRequest) -> tuple[str, bytes] | None:
    """The text and any unfinished character's bytes, or nothing if the data is invalid."""
    decoder = codecs.getincrementaldecoder(request.encoding)(
        "strict" if request.fatal else "replace"
    )
    try:
        return decoder.decode(request.data, not request.stream), decoder.getstate()[0]
    except UnicodeDecodeError:
        return None


def _decode_legacy(request: _LegacyDecodeRequest) -> str | None:
    """Decode a body by its declared charset. None if that is unknown, or the data is invalid."""
    charset = request.charset.lower()
    if charset in _WINDOWS_1252_LABELS:
        return request.data.decode("latin-1").translate(_WINDOWS_1252)
    try:
        return request.data.decode(_CODECS[charset])
    except (KeyError, UnicodeDecodeError):
        return None


def _digest(request: _DigestRequest) -> bytes:
    name = request.hash.replace("-", "").lower()
    if request.key is None:
        return hashlib.new(name, request.data).digest()
    return hmac.digest(request.key, request.data, name)


def _url(request: _UrlRequest) -> dict[str, str] | None:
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


def _href(text: str) -> str | None:
    """A URL in its normal form, which takes far less time than `_url` does."""
    import ada_url

    try:
        return ada_url.normalize_url(text)
    except ValueError:
        return None


def _import_key(body: bytes) -> dict[str, object]:
    """Reads a key. This is quick, unlike the rest of `crypto.subtle`, so it needs no thread."""
    from sandbox.js import subtle_crypto  # `cryptography` is slow to import

    request = msgspec.json.decode(body, type=subtle_crypto.Request)
    return subtle_crypto.perform(msgspec.structs.replace(request, action="import"))


def _intl(body: bytes) -> dict[str, Any]:
    from sandbox.js.intl.service import answer  # `babel` is slow to import

    return answer(body)


def _service(request_type: Any, serve: Callable[[Any], object]) -> Callable[[bytes], object]:
    decode = msgspec.json.Decoder(request_type).decode
    return lambda body: serve(decode(body))


# Those of `SERVICES` whose reply depends only on the request.
PURE_SERVICES = frozenset(
    {"encode", "decode", "decode_legacy", "digest", "import_key", "href", "url"}
)

SERVICES: dict[str, Callable[[bytes], Any]] = {
    "intl": _intl,
    "import_key": _import_key,
    "entropy": _service(Annotated[int, msgspec.Meta(ge=0, le=65536)], os.urandom),
    "encode": _service(str, str.encode),
    "decode": _service(_DecodeRequest, _decode),
    "decode_legacy": _service(_LegacyDecodeRequest, _decode_legacy),
    "digest": _service(_DigestRequest, _digest),
    "href": _service(str, _href),
    "url": _service(_UrlRequest, _url),
}
