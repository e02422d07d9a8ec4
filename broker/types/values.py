"""Checks JSON values against types, and normalises them."""

import functools
import math
import re
import struct
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from broker.types.names import INTEGERS, Type, snake
from stele_core.text import quote, suggest

Check = Callable[[Any], Any]

MAX_JSON_DEPTH = 128
SAFE_INTEGER = 2**53 - 1  # past it, two integers share one float
_PAIR_OR_BACKSLASH = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|\\\\", re.IGNORECASE)
_LONE_SURROGATE = re.compile(rb"\\ud[89a-f]", re.IGNORECASE)
_encode = msgspec.json.Encoder().encode
# In valid JSON: a string with the colon that makes it a key, or a brace outside any string.
_STRING_OR_BRACE = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")\s*+(:?)|([{}])')
_decode = msgspec.json.Decoder().decode


class TypeMismatch(Exception):
    """A value does not fit its type. `path` leads to the part at fault."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def within(self, step: str) -> "TypeMismatch":
        self.path = step + self.path
        return self

    def describe(self, subject: str) -> str:
        return f"{subject}{self.path} {self.problem}"


class TooLargeWhenFilled(Exception):
    """With its omitted fields filled in, the value is over the limit."""


class _Padding(threading.local):
    """How many more bytes this thread may add by filling in omitted record fields."""

    room = math.inf


_padding = _Padding()


def complete(check: Check, value: Any, limit: int) -> bytes:
    """Checks a result and encodes it, with omitted fields filled in.

    Filling in `[{}, {}, …]` can grow it a hundredfold, so this stops once it passes `limit`.
    """
    _padding.room = limit
    try:
        text = _encode(check(value))
    finally:
        _padding.room = math.inf
    if len(text) > limit:
        raise TooLargeWhenFilled
    return text


def decode(text: bytes | msgspec.Raw) -> Any:
    """Parses JSON, and raises `TypeMismatch` if it is malformed or repeats a key."""
    try:
        value = _decode(text)
        if (key := repeated_key(text, value)) is None:
            return value
    except RecursionError:
        raise TypeMismatch("is nested too deeply.") from None
    except (msgspec.DecodeError, ValueError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if _LONE_SURROGATE.search(_PAIR_OR_BACKSLASH.sub(b"", bytes(text))):
            cause = "a string has half of a surrogate pair, which UTF-8 cannot hold"
        raise TypeMismatch(f"is not valid JSON: {cause}.") from None
    raise TypeMismatch(f"has the key {quote(key)} twice in one object. Give it once.")


def decode_any(text: bytes | msgspec.Raw) -> Any:
    """As `decode`, and also refuses a value that is nested past `MAX_JSON_DEPTH`."""
    return _json(decode(text))


def repeated_key(text: bytes | msgspec.Raw, value: Any) -> str | None:
    """Returns a key that occurs twice in one object of `text`. `value` is the decoded text."""
    text = bytes(text)
    colons = text.count(b":")
    # Decoding drops a repeated member and its colon, so equal counts make a slow parse needless.
    if colons < 2 or (b"\\u003" not in text and _encode(value).count(b":") == colons):
        return None
    open_objects: list[list[str]] = []  # the keys so far of each, the innermost last
    for string, colon, brace in _STRING_OR_BRACE.findall(text):
        if colon:
            open_objects[-1].append(msgspec.json.decode(string))
        elif brace == b"{":
            open_objects.append([])
        elif brace:
            keys = open_objects.pop()
            if len(set(keys)) < len(keys):
                return next(key for key, count in Counter(keys).items() if count > 1)
    return None


@functools.lru_cache(4096)
def checker(type: Type | None, complete: bool) -> Check:
    """Returns a function that normalises a value of this type, or raises `TypeMismatch`.

    `complete` gives records every field, in order, as results have. Params keep theirs as sent.
    """
    if type is None:
        return _exactly(None.__class__, "null")
    if type.kind in INTEGERS:
        return _integer(type)
    return _BUILDERS[type.kind](type, [checker(inner, complete) for inner in type.of], complete)


def _wrong(expected: object, value: Any) -> TypeMismatch:
    return TypeMismatch(f"must be {expected}, and is {quote(value)}.")


def _exactly(python_type: type, expected: str) -> Check:
    def check(value: Any) -> Any:
        if type(value) is not python_type:
            raise _wrong(expected, value)
        return value

    return check


def _integer(of: Type) -> Check:
    low, high = INTEGERS[of.kind]

    def check(value: Any) -> int:
        if type(value) is float and value.is_integer() and low <= value <= high:
            if abs(value) > SAFE_INTEGER:
                raise TypeMismatch(
                    f"is the float {value!r}, which is past 2^53 and so may have been rounded. "
                    f"For {of}, use a BigInt in JavaScript, and plain digits in JSON."
                )
            value = int(value)
        if type(value) is not int or not low <= value <= high:
            raise _wrong(f"a whole number from {low} to {high} ({of})", value)
        return value

    return check


def _float(of: Type, *_: object) -> Check:
    packing = struct.Struct("<f" if of.kind == "f32" else "<d")

    def check(value: Any) -> Any:
        if type(value) not in (int, float):
            raise _wrong(f"a number ({of})", value)
        try:
            [nearest] = packing.unpack(packing.pack(value))
        except (OverflowError, struct.error):
            raise _wrong(f"a number within the range of {of}", value) from None
        # Digits past 2^53 are written as a float, or JavaScript would read them as a BigInt.
        return value if nearest == value and abs(value) <= SAFE_INTEGER else nearest

    return check


def _char(value: Any) -> str:
    if type(value) is not str or len(value) != 1:
        raise _wrong("a string of one character", value)
    return value


def _json(value: Any) -> Any:
    level: Iterable[Any] = (value,)
    for _ in range(MAX_JSON_DEPTH + 1):
        members: list[Any] | None = None
        for item in level:
            kind = type(item)
            if kind is list or kind is dict:
                members = members or []
                members += item.values() if kind is dict else item
        if members is None:
            return value
        level = members
    raise TypeMismatch(f"is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit.")


def _inside(step: str, check: Check, value: Any) -> Any:
    try:
        return check(value)
    except TypeMismatch as mismatch:
        raise mismatch.within(step) from None


def _sequence(of: Type, inner: list[Check], _: bool) -> Check:
    is_tuple = of.kind == "tuple"

    def check(value: Any) -> list[Any]:
        if type(value) is not list or (is_tuple and len(value) != len(inner)):
            raise _wrong(f"an array of {len(inner)}" if is_tuple else "an array", value)
        items: list[Any] = []
        try:
            for item in value:
                items.append(inner[len(items) if is_tuple else 0](item))
        except TypeMismatch as mismatch:
            raise mismatch.within(f"[{len(items)}]") from None
        return items

    return check


def _option(_of: Type, inner: list[Check], _: bool) -> Check:
    return lambda value: None if value is None else inner[0](value)


def _spellings(of: Type, what: str) -> Callable[[Any], str]:
    """Returns a function that maps a member's kebab-case or snake_case name to the latter."""
    known = {spelling: snake(name) for name in of.names for spelling in (name, snake(name))}
    listed = ", ".join(map(snake, of.names))

    def find(name: Any) -> str:
        if type(name) is str and name in known:
            return known[name]
        hint = suggest(name, known.values()) if type(name) is str else ""
        raise TypeMismatch(f"has no {what} {quote(name)}.{hint or f' It has {listed}.'}")

    return find


def _record(of: Type, inner: list[Check], complete: bool) -> Check:
    find = _spellings(of, "field")
    fields = dict(zip(map(snake, of.names), inner, strict=True))
    required = [
        name for name, field in zip(fields, of.of, strict=True) if field and field.kind != "option"
    ]

    def check(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise _wrong("an object", value)
        record = {}
        for key, item in value.items():
            if (name := find(key)) in record:
                raise TypeMismatch(f"has the field {name} in two spellings.")
            record[name] = _inside(f".{name}", fields[name], item)
        for name in required:
            if name not in record:
                raise TypeMismatch(f"lacks the field {name}.")
        if not complete:
            return record
        if len(record) < len(fields):
            _padding.room -= sum(len(name) + 8 for name in fields if name not in record)
            if _padding.room < 0:
                raise TooLargeWhenFilled
        return {name: record.get(name) for name in fields}

    return check


def _variant(of: Type, inner: list[Check], _: bool) -> Check:
    find = _spellings(of, "case")
    cases = zip(of.names, of.of, inner, strict=True)
    payloads = {snake(name): check for name, payload, check in cases if payload}

    def check(value: Any) -> Any:
        if type(value) is str:
            if (name := find(value)) in payloads:
                raise _wrong(f'{{"{name}": its payload}}', value)
            return name
        if type(value) is not dict or len(value) != 1:
            raise _wrong("a case's name, or an object with one key", value)
        [(key, payload)] = value.items()
        if (name := find(key)) not in payloads:
            raise _wrong(f'"{name}", as that case has no payload', value)
        return {name: _inside(f".{name}", payloads[name], payload)}

    return check


def _result(_of: Type, inner: list[Check], _: bool) -> Check:
    sides = dict(zip(("ok", "err"), inner, strict=True))

    def check(value: Any) -> dict[str, Any]:
        if type(value) is not dict or len(value) != 1 or not value.keys() <= sides.keys():
            raise _wrong('{"ok": value} or {"err": error}', value)
        [(side, payload)] = value.items()
        return {side: _inside(f".{side}", sides[side], payload)}

    return check


def _flags(of: Type, *_: object) -> Check:
    find = _spellings(of, "flag")

    def check(value: Any) -> list[str]:
        if type(value) is not list:
            raise _wrong("an array of flags", value)
        names = [find(name) for name in value]
        if len(set(names)) < len(names):
            raise TypeMismatch("names a flag twice.")
        return names

    return check


_BUILDERS: dict[str, Callable[[Type, list[Check], bool], Check]] = {
    "bool": lambda *_: _exactly(bool, "true or false"),
    "string": lambda *_: _exactly(str, "a string"),
    "char": lambda *_: _char,
    "json": lambda *_: _json,
    "enum": lambda of, *_: _spellings(of, "case"),
    "f32": _float,
    "f64": _float,
    "list": _sequence,
    "tuple": _sequence,
    "option": _option,
    "record": _record,
    "variant": _variant,
    "result": _result,
    "flags": _flags,
}
