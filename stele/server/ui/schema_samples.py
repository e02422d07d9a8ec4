"""A sample value for the JSON Schema of a Python function's parameters."""

import math
from typing import Any

MAX_VALUES = 200  # a schema may refer to itself, or to one model many times over
MAX_DEPTH = 8
MAX_LENGTH = 100

_BY_FORMAT = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00",
    "duration": "PT1M",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "email": "ada@example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}


def sample_of(schema: dict[str, Any]) -> object:
    """Return a value with the schema's required members. It ignores patterns and validators."""
    return _Sampler(schema.get("$defs", {})).sample(schema, 0)


class _Sampler:
    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self._count = 0

    def sample(self, schema: Any, depth: int) -> object:
        self._count += 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._count > MAX_VALUES:
            return None
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("examples") or schema.get("enum"):
            return next(iter(choices))
        if reference := schema.get("$ref"):
            return self.sample(self._definitions.get(reference.rpartition("/")[2]), depth + 1)
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return None if {"type": "null"} in options else self.sample(options[0], depth + 1)
        match schema.get("type"):
            case "object":
                properties = schema.get("properties", {})
                required = schema.get("required", ())
                return {name: self.sample(properties.get(name), depth + 1) for name in required}
            case "array":
                length = min(schema.get("minItems", 0), MAX_LENGTH)
                items = schema.get("prefixItems") or [schema.get("items")] * length
                return [self.sample(item, depth + 1) for item in items]
            case "string":
                shortest = "a" * min(schema.get("minLength", 0), MAX_LENGTH)
                return _BY_FORMAT.get(schema.get("format", ""), shortest)
            case "integer" | "number":
                return _number(schema)
            case "boolean":
                return False
        return None


def _number(schema: dict[str, Any]) -> float:
    """Return zero if the bounds allow it, and otherwise a number near the closer bound."""
    low: float = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: float = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    for number in 0, low, low + 1, high, high - 1, (low + high) / 2:
        is_excluded = number in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
        if low <= number <= high and not is_excluded and math.isfinite(number):
            return number
    return 0
