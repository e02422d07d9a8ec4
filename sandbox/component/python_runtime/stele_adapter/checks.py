"""Checks a value against its WIT type before it leaves the guest.

componentize-py would coerce some wrong values, and abort the interpreter on the others.
"""

import enum
import functools
import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err, Ok, Some

Type = dict[str, Any]  # as broker/types/wit/python_types.py describes it
Check = Callable[[Any], Any]  # returns the value in the form that componentize-py takes

_MAX_JSON_DEPTH = 128


class Mismatch(Exception):
    """A value does not fit its type. `path` leads to the part at fault."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


def apply(check: Check, value: object, subject: str) -> Any:
    """Returns the checked value, or raises a TypeError that begins with `subject` and the path."""
    try:
        return check(value)
    except Mismatch as mismatch:
        message = f"{subject}{mismatch.path} {mismatch.problem}."
    raise TypeError(message)


def checker(type: Type | None) -> Check:
    """Makes the check for a type, or for a side of a result that has no type."""
    if type is None:
        return _check_nothing
    kind = type["kind"]
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind[1:].isdigit():
        return _integer(kind)
    return _COMPOUNDS[kind](type)


def sides_of(returns: Type | None) -> tuple[Type | None, Type | None]:
    """Returns the types of what a function returns and of the error that it raises."""
    if returns is None or returns["kind"] != "result":
        return returns, None
    ok, error = returns["of"]
    return ok, error


def check_json(value: Any, depth: int = 0) -> Any:
    """Checks that JSON can hold a value unchanged. Bytes become a list of numbers."""
    if depth > _MAX_JSON_DEPTH:
        raise Mismatch(f"is nested more than {_MAX_JSON_DEPTH} levels deep, or contains itself")
    check_inner = functools.partial(check_json, depth=depth + 1)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return _check_f64(value)
    if isinstance(value, str):
        return check_string(value)
    if isinstance(value, bytes | bytearray):
        return list(value)
    if isinstance(value, list | tuple):
        return _check_items(check_inner, value)
    if not isinstance(value, dict):
        raise _expected("a value that JSON can hold", value)
    for key in value:
        if not isinstance(key, str):
            raise Mismatch(f"has a key of type {type(key).__name__}, and JSON's keys are strings")
    return {key: _check_part(check_inner, item, f"[{key!r}]") for key, item in value.items()}


def _expected(wanted: str, value: object) -> Mismatch:
    # The value is not quoted, as it may be large or hold a secret.
    given = "None" if value is None else type(value).__name__
    return Mismatch(f"must be {wanted}, not {given}")


def _check_part(check: Check, value: object, step: str) -> Any:
    try:
        return check(value)
    except Mismatch as mismatch:
        mismatch.path = step + mismatch.path
        raise


def _check_items(check: Check, items: Any) -> list[Any]:
    checked: list[Any] = []
    try:
        for item in items:
            checked.append(check(item))
    except Mismatch as mismatch:
        mismatch.path = f"[{len(checked)}]{mismatch.path}"
        raise
    return checked


def _check_nothing(value: object) -> None:
    if value is not None:
        raise _expected("None", value)


def _check_bool(value: object) -> bool:
    if not isinstance(value, bool):
        raise _expected("a bool", value)
    return value


def check_string(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("a str", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise Mismatch(
                f"has a lone surrogate at index {error.start}, which is not Unicode text"
            ) from None
    return value


def _check_char(value: object) -> str:
    text = check_string(value)
    if len(text) != 1:
        raise Mismatch(f"must be one character, and has {len(text)}")
    return text


def _check_f64(value: Any) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise _expected("a float", value)
    try:
        number = float(value)
    except OverflowError:
        raise Mismatch("is too large for a float") from None
    if not math.isfinite(number):
        raise Mismatch(f"is {number}, and JSON cannot hold a NaN or an infinity")
    return number


def _check_f32(value: object) -> float:
    number = _check_f64(value)
    try:
        struct.pack("<f", number)
    except OverflowError:
        raise Mismatch(f"is {number}, which is too large for an f32") from None
    return number


def _integer(kind: str) -> Check:
    size = 2 ** int(kind[1:])
    low = 0 if kind.startswith("u") else -size // 2
    high = low + size - 1

    def check(value: Any) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise _expected(f"an int ({kind})", value)
        number = operator.index(value)
        if not low <= number <= high:
            shown = number if number.bit_length() <= 128 else "out of range"
            raise Mismatch(f"is {shown}, and the type {kind} holds {low} to {high}")
        return number

    return check


def _list(type: Type) -> Check:
    [element] = type["of"]
    check_item = checker(element)

    def check(value: object) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise _expected("a list", value)
        return _check_items(check_item, value)

    def check_bytes(value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if not isinstance(value, list | tuple):
            raise _expected("bytes or a list of ints", value)
        return bytes(number & 0xFF for number in _check_items(check_item, value))

    return check_bytes if element["kind"] in ("u8", "s8") else check


def _tuple(type: Type) -> Check:
    checks = [checker(member) for member in type["of"]]

    def check(value: object) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise _expected("a tuple", value)
        if len(value) != len(checks):
            raise Mismatch(f"must have {len(checks)} items, and has {len(value)}")
        return tuple(_check_part(checks[n], item, f"[{n}]") for n, item in enumerate(value))

    return check


def _option(type: Type) -> Check:
    [inner] = type["of"]
    check_inner = checker(inner)

    def check(value: object) -> Any:
        return None if value is None else check_inner(value)

    def check_nested(value: Any) -> Any:
        if value is None:
            return None
        if not isinstance(value, Some):
            raise _expected("None or Some(value)", value)
        if value.value is None:
            raise Mismatch("is Some(None), which JSON cannot tell from None. Use a variant")
        return Some(_check_part(check_inner, value.value, ".value"))

    return check_nested if inner["kind"] == "option" else check


def _result(type: Type) -> Check:
    check_ok, check_err = map(checker, type["of"])

    def check(value: Any) -> Any:
        if isinstance(value, Ok):
            return Ok(_check_part(check_ok, value.value, ".value"))
        if isinstance(value, Err):
            return Err(_check_part(check_err, value.value, ".value"))
        raise _expected("Ok(value) or Err(error)", value)

    return check


class _Record:
    """Holds checked fields. componentize-py reads a record of any class by its attributes."""


def _record(type: Type) -> Check:
    checks = dict(zip(type["names"], map(checker, type["of"]), strict=True))
    wanted = f"an instance of {type['name']}, with the attributes {', '.join(checks)}"

    def check(value: object) -> _Record:
        record = _Record()
        for name, check_field in checks.items():
            if not hasattr(value, name):
                raise _expected(wanted, value)
            vars(record)[name] = _check_part(check_field, getattr(value, name), f".{name}")
        return record

    return check


def _variant(type: Type) -> Check:
    classes = [f"{type['name']}_{case}" for case in type["names"]]
    payloads = {
        _folded(name): payload and checker(payload)
        for name, payload in zip(classes, type["of"], strict=True)
    }

    def check(value: Any) -> Any:
        case = value.__class__
        name = _folded(case.__name__)
        if case.__module__ not in type["modules"] or name not in payloads:
            raise _expected(f"an instance of {' or '.join(classes)}", value)
        if check_payload := payloads[name]:
            return case(_check_part(check_payload, value.value, ".value"))
        return value

    return check


def _enumeration(type: Type) -> Check:
    """Makes the check for an enum or for flags."""

    def check(value: object) -> object:
        actual = value.__class__
        is_ours = actual.__module__ in type["modules"] and isinstance(value, enum.Enum)
        if not is_ours or _folded(actual.__name__) != _folded(type["name"]):
            raise _expected(f"a member of {type['name']}", value)
        return value

    return check


def _resource(type: Type) -> Check:
    def check(value: Any) -> Any:
        if value.__class__.__module__ not in type["modules"] or not hasattr(value, "finalizer"):
            raise _expected(f"an instance of {type['name']}", value)
        if getattr(value, "handle", None) is None:
            raise Mismatch("is closed. Create another")
        return value

    return check


@functools.cache
def _folded(class_name: str) -> str:
    """A class's name without the underscore that is added to one such as `None`."""
    return "_".join(filter(None, class_name.lower().split("_")))


_SCALARS: dict[str, Check] = {
    "bool": _check_bool,
    "string": check_string,
    "char": _check_char,
    "f32": _check_f32,
    "f64": _check_f64,
}
_COMPOUNDS: dict[str, Callable[[Type], Check]] = {
    "list": _list,
    "tuple": _tuple,
    "option": _option,
    "result": _result,
    "record": _record,
    "variant": _variant,
    "enum": _enumeration,
    "flags": _enumeration,
    "own": _resource,
    "borrow": _resource,
}
