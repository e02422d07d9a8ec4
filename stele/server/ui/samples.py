"""Sample JSON of the right type, to prefill a form."""

from typing import Any

import msgspec

from broker.catalog.definitions import Function
from broker.types.names import INTEGERS, Type, snake
from stele.server.ui import formats
from stele.server.ui.schema_samples import sample_of

_EMPTY: dict[str, Any] = {
    **dict.fromkeys([*INTEGERS, "f32", "f64", "integer", "number"], 0),
    **dict.fromkeys(["bool", "boolean"], False),
    **{kind: [] for kind in ("list", "flags", "array")},
    "string": "",
    "char": "a",
    "object": {},
}


def params(function: Function) -> str:
    if function.handler:
        given = _of_schema(function.handler.input)
        return _text({"self": {}, "args": given} if function.handler.on_type else given)
    if function.native:
        return _text(sample_of(function.native.params_schema))
    if function.declared:
        return _text([sample_of(function.declared.input_schema)])
    if function.takes_input:
        return "{}"
    return _text({snake(param.name): _of_type(param.type) for param in function.params})


def outcome(function: Function) -> str:
    return _text(_of_type(function.returns))


def message(schema: dict[str, Any]) -> str:
    return _text(sample_of(schema))


def _text(sample: object) -> str:
    return formats.value(msgspec.json.encode(sample))


def _of_type(type: Type | None) -> object:
    match type:
        case None:
            return None
        case Type("record"):
            return {snake(name): _of_type(of) for name, of in zip(type.names, type.of, strict=True)}
        case Type("tuple"):
            return list(map(_of_type, type.of))
        case Type("result"):
            return {"ok": _of_type(type.of[0])}
        case Type("variant" | "enum"):
            case = snake(type.names[0])
            inner = next(iter(type.of), None)
            return {case: _of_type(inner)} if inner else case
    return _EMPTY.get(type.kind)


def _of_schema(schema: dict[str, Any]) -> dict[str, object]:
    """Return a sample object with a schema's required members, one level deep."""
    members = {name: schema.get("properties", {}).get(name) for name in schema.get("required", ())}
    return {
        name: _EMPTY.get(str(member.get("type"))) if isinstance(member, dict) else None
        for name, member in members.items()
    }
