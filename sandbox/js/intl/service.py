"""Answers the one host call of scripts/web/intl.js."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from sandbox.js.intl import dates, locales, numbers, plurals
from sandbox.js.intl.locales import Unsupported

MAX_REQUEST_BYTES = 4096


class _Request(Struct, array_like=True):
    """Asks to format a value or, with none, for the resolved options."""

    kind: Literal["DateTimeFormat", "NumberFormat", "PluralRules", "supportedLocalesOf"]
    locales: Annotated[list[str], Meta(max_length=100)]
    options: dict[str, str | int | bool]
    value: str | None = None


_decode = msgspec.json.Decoder(_Request).decode


def answer(body: bytes) -> dict[str, Any]:
    """Returns `{"value": …}`, or `{"refused": …}` with the message of a RangeError."""
    if len(body) > MAX_REQUEST_BYTES:
        return {"refused": f"Intl takes at most {MAX_REQUEST_BYTES:,} bytes of value and options."}
    try:
        request = _decode(body)
    except msgspec.DecodeError:
        return {"refused": "Intl could not read the locales or the options."}
    try:
        return {"value": _answer(request)}
    except Unsupported as refusal:
        return {"refused": f"Intl.{request.kind} does not support {refusal}."}
    except (LookupError, ValueError, TypeError, ArithmeticError):
        return {"refused": f"Intl.{request.kind} has no data for {body.decode()}."}


def _answer(request: _Request) -> object:
    if request.kind == "supportedLocalesOf":
        return [tag.name for tag in map(locales.parse, request.locales) if tag.is_supported]
    tag = locales.choose(request.locales)
    options = tuple(request.options.items())
    formatter: dates.DateTimeFormat | numbers.NumberFormat | plurals.PluralRules
    if request.kind == "DateTimeFormat":
        formatter = dates.date_time_format(tag, options)
    elif request.kind == "NumberFormat":
        formatter = numbers.NumberFormat(tag, request.options)
    else:
        formatter = plurals.PluralRules(tag, request.options)
    return formatter.resolved if request.value is None else formatter.format(request.value)
