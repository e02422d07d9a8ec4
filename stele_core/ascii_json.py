"""Writes JSON that is all printable ASCII, for logs and generated source files.

Values that executions take and return go through `exact_json` or msgspec instead.
"""

import re
from collections.abc import Callable
from typing import Any

import orjson

_OPTIONS = (
    orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


def dumps(
    value: object,
    *,
    default: Callable[[Any], Any] | None = None,
    sort_keys: bool = False,
    indent: bool = False,
) -> str:
    """Return a value as JSON. `default` converts an object that JSON has no type for."""
    options = _OPTIONS
    if sort_keys:
        options |= orjson.OPT_SORT_KEYS
    if indent:
        options |= orjson.OPT_INDENT_2
    try:
        encoded = orjson.dumps(value, default, options)
    except orjson.JSONEncodeError:
        encoded = orjson.dumps(_with_fragments(value), default, options)
    return _BEYOND_ASCII.sub(_escape, encoded.decode())


def _with_fragments(value: object) -> object:
    """Encode in advance what orjson refuses: integers past 64 bits, and lone surrogates."""
    if type(value) is int:
        return orjson.Fragment(str(value))
    if isinstance(value, str):
        return orjson.Fragment('"' + "".join(map(_character, value)) + '"')
    if isinstance(value, list | tuple):
        return [_with_fragments(item) for item in value]
    if isinstance(value, dict):
        return {_key(key): _with_fragments(item) for key, item in value.items()}
    return value


def _key(key: object) -> str:
    return str(key).encode(errors="backslashreplace").decode()


def _character(character: str) -> str:
    if character.isascii():
        return orjson.dumps(character)[1:-1].decode()
    return _BEYOND_ASCII.sub(_escape, character)


def _escape(match: re.Match[str]) -> str:
    """Write a character as one `\\uXXXX` for each of its UTF-16 code units."""
    units = match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
