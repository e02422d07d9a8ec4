"""Validates JSON against a handler's schema, within limits on size and work.

An error names a path and a keyword, and never quotes the data. This module is slow to import, so it
is imported only when a handler is used.
"""

import math
import re
import threading
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jsonschema
import msgspec

from broker.realms.schema_profile import BRANCHING, NESTING
from broker.types.values import SAFE_INTEGER, TypeMismatch, repeated_key

MAX_DEPTH = 32
MAX_NODES = 100_000
MAX_STRING_LENGTH = 65_536
MAX_DIGITS = 1000
MAX_STEPS = 100_000
_DIGITS_LIMIT = f"{MAX_DIGITS:,} digits"
_TOO_MANY_DIGITS = 10**MAX_DIGITS
SMALL_SIZE = 512  # bytes of JSON, up to which a value's repr is cheap


class OutOfBounds(TypeMismatch):
    """A value is too large or too costly to check, whatever its schema says."""

    def __init__(self, problem: str, limit: str) -> None:
        super().__init__(f"{problem}, and the limit is {limit}.")


def _parse_float(text: str) -> float:
    exponent = re.search(r"[eE][+-]?0*([0-9]{5})", text)  # too large even to hand to Decimal
    _, digits, scale = Decimal(text if exponent is None else "1e9999").as_tuple()
    if len(digits) > MAX_DIGITS or abs(int(scale)) > MAX_DIGITS:
        raise OutOfBounds("has a number of too great a precision or scale", _DIGITS_LIMIT)
    number = float(text)
    if math.isinf(number):
        raise OutOfBounds("has a number that JavaScript cannot hold", "about 1.8e308")
    return number


_decode = msgspec.json.Decoder(float_hook=_parse_float).decode


def read(json: bytes | msgspec.Raw) -> Any:
    """Decode JSON, and check it against the limits on depth, size and precision."""
    try:
        value = _decode(json)
        if repeated_key(json, value) is not None:
            raise TypeMismatch("has a key twice in one object.")
    except RecursionError:
        raise OutOfBounds("is nested too deeply", f"{MAX_DEPTH} levels") from None
    except msgspec.ValidationError:
        raise OutOfBounds("has a number of too great a precision", _DIGITS_LIMIT) from None
    except (msgspec.DecodeError, ValueError):
        raise TypeMismatch("is not valid JSON.") from None
    level = [value]
    nodes = 1
    for _ in range(MAX_DEPTH):
        _check_scalars(level)
        nested = [item for item in level if type(item) in (list, dict)]
        nodes += sum(map(len, nested))
        if nodes > MAX_NODES:
            raise OutOfBounds("has too many nodes", f"{MAX_NODES:,}")
        level = [
            inner for item in nested for inner in (item.values() if type(item) is dict else item)
        ]
        if not level:
            return value
    raise OutOfBounds("is nested too deeply", f"{MAX_DEPTH} levels")


def _check_scalars(items: list[Any]) -> None:
    for item in items:
        if type(item) is int and abs(item) >= _TOO_MANY_DIGITS:
            raise OutOfBounds("has a number of too great a precision", _DIGITS_LIMIT)
        longest = max(map(len, item), default=0) if type(item) is dict else 0
        if (len(item) if type(item) is str else longest) > MAX_STRING_LENGTH:
            raise OutOfBounds("has a string that is too long", f"{MAX_STRING_LENGTH:,} characters")


class _Work(threading.local):
    """Counts the steps of the current thread's validation."""

    steps = 0


_work = _Work()


def _multiple_of(_validator: Any, divisor: float, value: Any, _schema: Any) -> Iterator[Any]:
    """Check `multipleOf` in decimal, because in binary 0.07 is no multiple of 0.01."""
    if type(value) in (int, float) and Fraction(repr(value)) % Fraction(repr(divisor)):
        yield jsonschema.ValidationError("")


def _any_of(validator: Any, branches: list[Any], value: Any, _schema: Any) -> Iterator[Any]:
    if not any(_fits(validator, branches, value)):
        yield jsonschema.ValidationError("")


def _one_of(validator: Any, branches: list[Any], value: Any, _schema: Any) -> Iterator[Any]:
    if sum(_fits(validator, branches, value)) != 1:
        yield jsonschema.ValidationError("")


def _fits(validator: Any, branches: list[Any], value: Any) -> Iterator[bool]:
    """Yield whether each branch fits. Unlike jsonschema, stop a branch at its first error."""
    return (next(validator.descend(value, branch), None) is None for branch in branches)


def _counted(keyword: str, check: Any) -> Any:
    """Wrap a keyword's check so that it counts its work, and raises past `MAX_STEPS`."""

    def counting(validator: Any, setting: Any, value: Any, schema: Any) -> Any:
        if keyword in ("enum", "required", "properties"):
            _work.steps += len(setting) // 8
        elif keyword in BRANCHING:
            _work.steps += sum(isinstance(branch, bool) for branch in setting)
        elif keyword in ("items", "additionalProperties") and isinstance(value, list | dict):
            _work.steps += len(value) // 8
        _work.steps += 1
        if _work.steps > MAX_STEPS:
            raise OutOfBounds("takes too much work to check", f"{MAX_STEPS:,} steps")
        return check(validator, setting, value, schema)

    return counting


def _is_integer(_checker: Any, value: Any) -> bool:
    """A whole float counts, unless it is so large that it may have been rounded."""
    if type(value) is float:
        return value.is_integer() and abs(value) <= SAFE_INTEGER
    return type(value) is int


_OVERRIDES = {"multipleOf": _multiple_of, "anyOf": _any_of, "oneOf": _one_of}
_CHECKS = {**jsonschema.Draft202012Validator.VALIDATORS, **_OVERRIDES}
_Validator: Any = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator,
    {name: _counted(name, check) for name, check in _CHECKS.items()},
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine("integer", _is_integer),
)
# jsonschema words each failure with reprs of the value and schema, even where failing is fine.
_WITHOUT_REPR = {
    kind: type("WithoutRepr", (kind,), {"__repr__": lambda _: ""}) for kind in (dict, list, str)
}


def _without_repr(value: Any) -> Any:
    """Copy a value into types whose repr is empty, and so cheap."""
    if type(value) is dict:
        return _WITHOUT_REPR[dict](
            {_without_repr(key): _without_repr(item) for key, item in value.items()}
        )
    if type(value) is list:
        return _WITHOUT_REPR[list](map(_without_repr, value))
    return _WITHOUT_REPR[str](value) if type(value) is str else value


def _without_draft(schema: Any) -> Any:
    """Remove `$schema`, which would select a stock validator that counts no steps."""
    if not isinstance(schema, dict):
        return schema
    plain = {key: value for key, value in schema.items() if key != "$schema"}
    for key, value in plain.items():
        if key == "properties":
            plain[key] = {name: _without_draft(inner) for name, inner in value.items()}
        elif key in BRANCHING:
            plain[key] = [_without_draft(branch) for branch in value]
        elif key in NESTING:
            plain[key] = _without_draft(value)
    return plain


class Schema:
    """A validator for one schema, which must be within the subset of schema_profile.py."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = _without_draft(schema)
        self._validator = _Validator(_without_repr(self._schema))

    def check(self, value: Any, size: int) -> Any:
        """Return the value if it is valid, or raise. `size` is the length of its JSON."""
        _work.steps = 0
        errors = self._validator.iter_errors(_without_repr(value) if size > SMALL_SIZE else value)
        if (error := next(errors, None)) is None:
            return value
        detail = ""
        if error.validator == "required":
            missing = next(name for name in error.validator_value if name not in error.instance)
            detail = f": it lacks {missing}"
        keyword = error.validator or "false"
        raise TypeMismatch(f"fails the keyword {keyword}{detail}.").within(self._path(error))

    def check_output(self, value: Any, size: int) -> Any:
        """As `check`, but a null in an optional property that takes no null is dropped."""
        try:
            return self.check(value, size)
        except OutOfBounds:
            raise
        except TypeMismatch:
            return self.check(self._without_nulls(value, self._schema), size)

    def _without_nulls(self, value: Any, schema: Any) -> Any:
        if isinstance(schema, dict) and type(value) is list:
            return [self._without_nulls(item, schema.get("items")) for item in value]
        if not isinstance(schema, dict) or type(value) is not dict:
            return value
        properties = schema.get("properties", {})
        required = schema.get("required", ())

        def is_unwanted(key: str) -> bool:
            optional = value[key] is None and key in properties and key not in required
            return optional and not self._validator.evolve(schema=properties[key]).is_valid(None)

        kept = (key for key in value if not is_unwanted(key))
        return {key: self._without_nulls(value[key], properties.get(key)) for key in kept}

    def _path(self, error: Any) -> str:
        """Format the path of an error. Keys that the schema does not name are data, and hidden."""
        named = set(error.absolute_schema_path)
        return "".join(
            f"[{step}]" if isinstance(step, int) else f".{step if step in named else '*'}"
            for step in error.absolute_path
        )
