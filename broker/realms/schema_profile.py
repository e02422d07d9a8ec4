"""The subset of JSON Schema that a handler may use. A deploy refuses anything else."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from stele_core.text import quote, suggest

MAX_BYTES = 64 << 10
MAX_NODES = 2048
MAX_DEPTH = 16
MAX_MEMBERS = 256
MAX_BRANCHES = 16

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_DRAFTS = ("json-schema.org/draft-07/schema", "json-schema.org/draft/2020-12/schema")
BRANCHING = ("allOf", "anyOf", "oneOf")
NESTING = ("not", "items", "additionalProperties")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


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
    "enum": ("an array of scalars", lambda v: isinstance(v, list) and all(map(_is_scalar, v))),
    "const": ("a scalar", _is_scalar),
    "properties": ("an object", lambda v: isinstance(v, dict)),
    "required": ("an array of distinct names", lambda v: _is_unique(v, lambda n: type(n) is str)),
    "multipleOf": ("a number above 0", lambda v: _is_number(v) and v > 0),
    "default": ("anything", lambda _: True),
    "examples": ("an array", lambda v: isinstance(v, list)),
    "$schema": ("the address of draft-07 or 2020-12", _is_draft),
    **_each(" ".join(BRANCHING), "an array of schemas", lambda v: isinstance(v, list) and bool(v)),
    **_each(" ".join(NESTING), "one schema", lambda v: isinstance(v, dict | bool)),
    **_each("minimum maximum exclusiveMinimum exclusiveMaximum", "a number", _is_number),
    **_each("title description", "a string", lambda v: isinstance(v, str)),
    **_each("readOnly writeOnly deprecated", "true or false", lambda v: isinstance(v, bool)),
    **_each(
        "minProperties maxProperties minItems maxItems minLength maxLength",
        "a whole number, 0 or more",
        lambda v: type(v) is int and v >= 0,
    ),
}
_COUNTED = dict.fromkeys(("properties", "required", "enum"), MAX_MEMBERS)
_COUNTED |= dict.fromkeys(BRANCHING, MAX_BRANCHES)


def problems(schema: Any, path: str) -> list[str]:
    """List the ways in which the schema at `path` is outside the subset."""
    if not isinstance(schema, dict):
        return [f'{path} must be a schema, such as {{ type: "object" }}.']
    if (size := len(msgspec.json.encode(schema))) > MAX_BYTES:
        return [f"{path} is {size:,} bytes, and the limit is 64 KiB. Make it smaller."]
    if (nodes := _count(schema)) > MAX_NODES:
        return [f"{path} has {nodes:,} nodes, and the limit is {MAX_NODES:,}. Make it smaller."]
    return list(_problems(schema, path, 1))


def _count(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count, inner))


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
