"""Writes a JSON Schema as a short type, in the style of Python or TypeScript, or without prose."""

from typing import Any

import msgspec

_NAMES = {"integer": "int", "number": "float", "string": "str", "boolean": "bool", "null": "None"}
_FORMATS = {"date-time": "datetime", "date": "date", "time": "time", "uuid": "UUID"}
_MAX_DEPTH = 4
_SCHEMA_PROSE = "title", "description", "examples", "default"
_SCHEMAS_BY_NAME = "properties", "$defs"


def schema_text(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "json"
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if schema.get("format") == "decimal":
        return "Decimal"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(schema_text, choices)))
    if "const" in schema or "enum" in schema:
        allowed = schema.get("enum") or [schema.get("const")]
        return " | ".join(msgspec.json.encode(value).decode() for value in allowed)
    kind = str(schema.get("type"))
    if kind == "array" and "prefixItems" in schema:
        return f"tuple[{', '.join(map(schema_text, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{schema_text(schema.get('items'))}]"
    if kind == "object" and "properties" in schema:
        return str(schema.get("title", "dict"))
    if kind == "object":
        return f"dict[str, {schema_text(schema.get('additionalProperties'))}]"
    return _FORMATS.get(str(schema.get("format"))) or _NAMES.get(kind, "json")


def typescript_text(schema: Any, depth: int = 0) -> str:
    """Return a short TypeScript type. An object within another is only named as one."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return "unknown"
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return " | ".join(dict.fromkeys(typescript_text(choice, depth + 1) for choice in choices))
    allowed = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(allowed, list):
        return " | ".join(msgspec.json.encode(value).decode() for value in allowed)
    kind = schema.get("type")
    if kind == "array":
        item = typescript_text(schema.get("items"), depth + 1)
        return f"({item})[]" if " | " in item else f"{item}[]"
    if kind == "object" and depth == 0 and isinstance(schema.get("properties"), dict):
        required = schema.get("required")
        fields = []
        for name, inner in schema["properties"].items():
            mark = "" if isinstance(required, list) and name in required else "?"
            label = name if name.isidentifier() else msgspec.json.encode(name).decode()
            fields.append(f"{label}{mark}: {typescript_text(inner, 1)}")
        return f"{{ {', '.join(fields)} }}" if fields else "object"
    if kind in ("string", "number", "boolean", "null", "object"):
        return str(kind)
    return "number" if kind == "integer" else "unknown"


def without_prose(schema: Any) -> Any:
    """Return a JSON Schema without the keywords that have no say in which values fit."""
    if isinstance(schema, list):
        return [without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: without_prose(inner) for name, inner in value.items()}
        elif keyword not in _SCHEMA_PROSE:
            kept[keyword] = without_prose(value)
    return kept
