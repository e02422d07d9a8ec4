"""The subset of JSON Schema that a handler may use. A deploy refuses anything else."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from stele_core.text import quote, size, suggest

MAX_BYTES = 64 << 10
MAX_NODES = 2048
MAX_DEPTH = 16
MAX_MEMBERS = 256
MAX_BRANCHES = 16

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_DRAFTS = ("json-schema.org/draft-07/schema", "json-schema.org/draft/2020-12/schema")
BRANCHING = ("allOf", "anyOf", "oneOf")
NESTING = ("not", "items", "additionalProperties")


def _is_a(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _is_scalars(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_scalar, value))


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _is_unique(values: Any, fits: Callable[[Any], bool]) -> bool:
    return isinstance(values, list) and all(map(fits, values)) and len(set(values)) == len(values)


def _is_type(value: Any) -> bool:
    return value in TYPES or (bool(value) and _is_unique(value, TYPES.__contains__))


def _is_draft(value: Any) -> bool:
    return isinstance(value, str) and value.partition("://")[2].rstrip("#") in _DRAFTS


def _each(keywords: str, wanted: str, fits: Callable[[Any], bool]) -> dict[str, Any]:
    return dict.fromkeys(keywords.split(), (wanted, fits))


# For each keyword: what its value must be, in words and as a test.
_KEYWORDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "type": (f"one of {', '.join(TYPES)}, or an array of them", _is_type),
    "enum": ("an array of scalars", _is_scalars),
    "const": ("a scalar", _is_scalar),
    "properties": ("an object", _is_a(dict)),
    "required": ("an array of distinct names", lambda value: _is_unique(value, _is_a(str))),
    "multipleOf": ("a number above 0", lambda value: _is_number(value) and value > 0),
    "default": ("anything", lambda _: True),
    "examples": ("an array", _is_a(list)),
    "$schema": ("the address of draft-07 or 2020-12", _is_draft),
    **_each(" ".join(BRANCHING), "an array of schemas", _is_filled_list),
    **_each(" ".join(NESTING), "one schema", _is_a(dict, bool)),
    **_each("minimum maximum exclusiveMinimum exclusiveMaximum", "a number", _is_number),
    **_each("title description", "a string", _is_a(str)),
    **_each("readOnly writeOnly deprecated", "true or false", _is_a(bool)),
    **_each(
        "minProperties maxProperties minItems maxItems minLength maxLength",
        "a whole number, 0 or more",
        lambda value: type(value) is int and value >= 0,
    ),
}
_COUNTED = dict.fromkeys(("properties", "required", "enum"), MAX_MEMBERS)
_COUNTED |= dict.fromkeys(BRANCHING, MAX_BRANCHES)


def problems(schema: Any, path: str) -> list[str]:
    """List the ways in which the schema at `path` is outside the subset."""
    if not isinstance(schema, dict):
        return [f'{path} must be a schema, such as {{ type: "object" }}.']
    if (length := len(msgspec.json.encode(schema))) > MAX_BYTES:
        return [f"{path} is {length:,} bytes, and the limit is {size(MAX_BYTES)}. Make it smaller."]
    if (nodes := _count(schema)) > MAX_NODES:
        return [f"{path} has {nodes:,} nodes, and the limit is {MAX_NODES:,}. Make it smaller."]
    return list(_problems(schema, path, 1))


def _count(value: Any) -> int:
    if isinstance(value, dict):
        return 1 + sum(map(_count, value.values()))
    return 1 + sum(map(_count, value)) if isinstance(value, list) else 1


def _problems(schema: Any, path: str, depth: int) -> Iterator[str]:
    if depth > MAX_DEPTH:
        yield f"{path} is more than {MAX_DEPTH} levels deep, which is the limit. Flatten it."
    elif not isinstance(schema, dict | bool):
        yield f"{path} must be a schema, true or false."
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            yield from _keyword_problems(keyword, value, path, depth)


def _keyword_problems(keyword: str, value: Any, path: str, depth: int) -> Iterator[str]:
    if keyword not in _KEYWORDS:
        advice = suggest(keyword, _KEYWORDS) or " Remove it, and check that in the handler's code."
        yield f"{path} uses {quote(keyword)}, which a handler's schema may not.{advice}"
        return
    wanted, fits = _KEYWORDS[keyword]
    path = f"{path}.{keyword}"
    if not fits(value):
        yield f"{path} must be {wanted}."
    elif keyword in _COUNTED and len(value) > _COUNTED[keyword]:
        yield f"{path} has {len(value):,} members, and the limit is {_COUNTED[keyword]}."
    elif keyword in NESTING:
        yield from _problems(value, path, depth + 1)
    elif keyword in BRANCHING:
        for number, branch in enumerate(value):
            yield from _problems(branch, f"{path}[{number}]", depth + 1)
    elif keyword == "properties":
        for name, inner in value.items():
            yield from _problems(inner, f"{path}.{name}", depth + 1)
