"""Translates JSON Schemas to TypeScript types."""

from typing import Any
from urllib.parse import unquote

from stele_core import ascii_json

_SCALARS = {
    "string": "string",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
    "null": "null",
}


class SchemaTypes:
    """Translates schemas, and collects a type alias for each target of a `$ref` in them."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}  # each type, by its name
        self._root: Any = {}
        self._names: dict[str, str] = {}  # the alias for each reference within the root

    def translate(self, schema: dict[str, Any]) -> str:
        """Returns a schema's type. What TypeScript cannot say, such as a minimum, is left out."""
        self._root = schema
        self._names = {}
        return self._type(schema)

    def _type(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "never" if schema is False else "unknown"
        if "const" in schema:
            return ascii_json.dumps(schema["const"])
        if "enum" in schema:
            return _join("|", [ascii_json.dumps(value) for value in schema["enum"]])
        parts = [self._type(member) for member in schema.get("allOf", ())]
        if "$ref" in schema:
            parts.append(self._alias(schema["$ref"]))
        for keyword in "anyOf", "oneOf":
            if keyword in schema:
                parts.append(_join("|", [self._type(member) for member in schema[keyword]]))
        if kind := schema.get("type"):
            kinds = kind if isinstance(kind, list) else [kind]
            parts.append(_join("|", [self._of_kind(each, schema) for each in kinds]))
        return _join("&", parts) if parts else "unknown"

    def _of_kind(self, kind: str, schema: dict[str, Any]) -> str:
        if kind == "object":
            return self._object(schema)
        if kind == "array":
            return self._array(schema)
        return _SCALARS.get(kind, "unknown")

    def _array(self, schema: dict[str, Any]) -> str:
        if "prefixItems" not in schema:
            return f"Array<{self._type(schema.get('items'))}>"
        required = schema.get("minItems", len(schema["prefixItems"]))
        members = [
            self._type(member) + ("" if index < required else "?")
            for index, member in enumerate(schema["prefixItems"])
        ]
        if schema.get("items"):
            members.append(f"...Array<{self._type(schema['items'])}>")
        return f"[{', '.join(members)}]"

    def _object(self, schema: dict[str, Any]) -> str:
        required = schema.get("required", ())
        fields = [
            f"{ascii_json.dumps(name)}{'' if name in required else '?'}: {self._type(member)}"
            for name, member in schema.get("properties", {}).items()
        ]
        others = schema.get("additionalProperties")
        if not fields:
            fields.append(f"[key: string]: {self._type(others)}")
        elif others not in (None, False):
            # An index signature must admit the named fields too.
            fields.append("[key: string]: unknown")
        return f"{{ {'; '.join(fields)} }}"

    def _alias(self, reference: str) -> str:
        if reference not in self._names:
            name = f"Schema{len(self.aliases) + 1}"
            self._names[reference] = name
            self.aliases[name] = "unknown"  # reserved first, as the target may refer to itself
            self.aliases[name] = self._type(self._resolve(reference))
        return self._names[reference]

    def _resolve(self, reference: str) -> Any:
        document, *steps = reference.split("/")
        target = self._root if document == "#" else None
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _join(operator: str, types: list[str]) -> str:
    if len(types) > 1:
        return f"({f' {operator} '.join(types)})"
    return types[0] if types else "never"
