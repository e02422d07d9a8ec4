"""Finds the plain ways in which a value breaks the JSON Schema that a workflow has published.

The app's own validator has the last word, and may convert "5" to 5. So this looks only at shapes,
required fields and choices, and accepts whatever it is unsure of.
"""

from typing import Any

from broker.types.values import TypeMismatch
from stele_core.text import quote, suggest

MAX_STEPS = 2000  # parts of a value that are looked at
MAX_DEPTH = 20

_CLASSES: dict[str, type] = {"object": dict, "array": list, "string": str, "null": type(None)}
_WORDS = {
    "object": "an object",
    "array": "an array",
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}


def check_fit(schema: dict[str, Any], value: object) -> None:
    """Raises `TypeMismatch` if the value cannot fit."""
    try:
        _Checker(schema).check(schema, value, 0)
    except TypeMismatch:
        if value is not None and value != {}:
            raise
        # Senders write either of these for a message that has no value.
        if not _Checker(schema).fits(schema, {} if value is None else None, 0):
            raise


class _Checker:
    """Walks one value beside its schema, for a limited number of steps."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._definitions = _mapping(root.get("$defs"))
        self._steps = 0

    def fits(self, schema: object, value: object, depth: int) -> bool:
        try:
            self.check(schema, value, depth)
        except TypeMismatch:
            return False
        return True

    def check(self, schema: object, value: object, depth: int) -> None:
        self._steps += 1
        if not isinstance(schema, dict) or self._steps > MAX_STEPS or depth > MAX_DEPTH:
            return
        if isinstance(reference := schema.get("$ref"), str):
            self.check(self._definitions.get(reference.removeprefix("#/$defs/")), value, depth + 1)
        branches = _items(schema.get("anyOf") or schema.get("oneOf"))
        if branches and not any(self.fits(branch, value, depth + 1) for branch in branches):
            raise TypeMismatch("has none of the forms that it may take.")
        _check_type(schema, value)
        _check_choice(schema, value)
        if isinstance(value, dict):
            self._check_fields(schema, value, depth)
        elif isinstance(value, list) and "prefixItems" not in schema:
            for index, item in enumerate(value[:MAX_STEPS]):
                self._check_part(schema.get("items"), item, depth, f"[{index}]")

    def _check_fields(self, schema: dict[str, Any], value: dict[str, Any], depth: int) -> None:
        properties = _mapping(schema.get("properties"))
        for name in map(str, _items(schema.get("required"))):
            if name not in value:
                raise TypeMismatch(f"lacks the field {name}.")
        for name, field in properties.items():
            if name in value:
                self._check_part(field, value[name], depth, f".{name}")

    def _check_part(self, schema: object, value: object, depth: int, step: str) -> None:
        try:
            self.check(schema, value, depth + 1)
        except TypeMismatch as mismatch:
            raise mismatch.within(step) from None


def _check_type(schema: dict[str, Any], value: object) -> None:
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in _WORDS:
        return
    is_scalar = isinstance(value, str | int | float)
    if kind in ("integer", "number"):
        fits = is_scalar and _is_numeric(value)
    elif kind == "boolean" or (kind == "string" and "format" in schema):  # a time may be a number
        fits = is_scalar
    else:
        fits = isinstance(value, _CLASSES[kind])
    if not fits:
        raise TypeMismatch(f"must be {_WORDS[kind]}, and is {quote(value)}.")


def _check_choice(schema: dict[str, Any], value: object) -> None:
    choices = [schema["const"]] if "const" in schema else _items(schema.get("enum"))
    if choices and all(isinstance(choice, str) for choice in choices) and value not in choices:
        hint = suggest(value, choices) if isinstance(value, str) else ""
        named = ", ".join(map(quote, choices[:10]))
        raise TypeMismatch(f"must be one of {named}, and is {quote(value)}.{hint}")


def _is_numeric(value: Any) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    except OverflowError:
        pass
    return True


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
