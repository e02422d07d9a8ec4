"""What we need from aiohttp and its public API lacks. Only this file touches its private parts."""

from typing import Any

import aiohttp
from aiohttp import http_writer

_serialize_as_utf8 = http_writer._serialize_headers


def header_text(value: str) -> str:
    """Convert a guest's header value, one character for each byte, to text that aiohttp will send
    as exactly those bytes. Raises `UnicodeEncodeError` for a character that is not a byte."""
    return value.encode("latin-1").decode(errors="surrogateescape")


def _serialize_headers(status_line: str, headers: Any) -> bytes:
    """Write escaped bytes back as they were. aiohttp's own writer can only write valid UTF-8."""
    if all(map(str.isascii, headers.values())):
        return _serialize_as_utf8(status_line, headers)
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(map(http_writer._safe_header, lines)).encode(errors="surrogateescape")


http_writer._serialize_headers = _serialize_headers


def count_idle(connector: aiohttp.BaseConnector) -> int:
    """Count the connections that are kept open for reuse."""
    return sum(map(len, connector._conns.values()))


def close_idle(connector: aiohttp.BaseConnector, limit: int) -> int:
    """Close up to `limit` of the connections that are kept open for reuse, and say how many."""
    closed = 0
    for key, pool in list(connector._conns.items()):
        while pool and closed < limit:
            protocol, _ = pool.popleft()
            protocol.abort()  # a graceful TLS shutdown would keep the descriptor for a while
            closed += 1
        if pool:
            break
        del connector._conns[key]
    return closed
