"""Encodes Python values as JSON exactly, or refuses them with the path to the part at fault."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

import msgspec

_BINARY = bytes, bytearray, memoryview
_ENCODED_AS_IS = frozenset({type(None), bool, int, msgspec.Raw})
_encode = msgspec.json.Encoder().encode


class Unencodable(TypeError, ValueError):
    """JSON would drop or change a part of the value. The message names that part."""


class _Problem(Exception):
    """Why a part cannot be encoded. Each container that it passes through adds to `path`."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


def encode(value: object, subject: str = "The value") -> bytes:
    """Return a value as JSON. An `Unencodable` error calls it `subject`.

    A `Decimal`, `UUID`, path, date or time becomes its text, and an enum its value. `bytes`, a
    tuple or a set become an array, and a dataclass or a pydantic model an object.
    """
    try:
        return _encode(_to_json_types(value))
    except _Problem as found:
        raise Unencodable(f"{subject}{found.path} {found.problem}") from None
    except RecursionError:
        raise Unencodable(f"{subject} holds itself, or is nested too deeply.") from None
    except ValueError as error:
        if "integer string conversion" not in str(error):
            raise
        problem = "holds an integer of more digits than Python converts to text. Use bytes."
        raise Unencodable(f"{subject} {problem}") from None


def _to_json_types(value: Any) -> Any:
    """Return the same value, made only of the exact types that JSON has."""
    kind = type(value)
    if kind in _ENCODED_AS_IS or (kind is str and value.isascii()):
        return value
    if isinstance(value, list | tuple):
        return [
            item if type(item) in _ENCODED_AS_IS else _convert_item(index, item)
            for index, item in enumerate(value)
        ]
    if isinstance(value, dict):
        return _object(value)
    if isinstance(value, Enum):
        return _to_json_types(value.value)
    if isinstance(value, str):
        return _check_utf8(str.__str__(value))
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _Problem(f"is {float(value)}, which JSON cannot hold. Use None or a string.")
        return float(value)
    if isinstance(value, _BINARY):
        return list(bytes(value))
    if isinstance(value, set | frozenset):
        return _sorted(_to_json_types(list(value)))
    if isinstance(value, Mapping):
        return _object(value)
    return _to_json_types(_text_or_fields(value))


def _text_or_fields(value: Any) -> Any:
    """Return the text or the fields of an object that JSON has no type for."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise _Problem("is a datetime with no time zone. Give it one, as in datetime.now(UTC).")
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise _Problem(f"is the Decimal {value}, which is no amount. Use None or a string.")
        return str(value)
    with contextlib.suppress(TypeError, ValueError):
        return msgspec.to_builtins(value, builtin_types=(*_BINARY, datetime, Decimal))
    raise _Problem(f"is of type {kind.__name__}, which has no JSON form. Convert it first.")


def _sorted(items: list[Any]) -> list[Any]:
    """Give a set one order, so that a repeated request is the same text in every process."""
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=_encode)


def _object(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, item in mapping.items():
        name = key if type(key) is str and key.isascii() else _key(key)
        if name in members:
            raise _Problem(f"has two keys that are both {name!r} in JSON. Keep one.")
        members[name] = _convert_item(name, item)
    return members


def _key(key: Any) -> str:
    with contextlib.suppress(_Problem):
        if isinstance(plain := _to_json_types(key), str):
            return plain
    raise _Problem(f"has the key {key!r:.80}, but JSON's keys are strings. Use a string.")


def _convert_item(step: int | str, value: Any) -> Any:
    try:
        return _to_json_types(value)
    except _Problem as found:
        found.path = (f"[{step}]" if isinstance(step, int) else f".{step:.80}") + found.path
        raise


def _check_utf8(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise _Problem("has a lone surrogate, which UTF-8 cannot hold. Remove it.") from None
    return text
