"""Turns each `list<s8>` that enters the guest into a list of ints.

componentize-py hands one over as bytes, in which -1 reads as 255.
"""

from typing import Any

from componentize_py_types import Ok, Some

from stele_adapter.checks import Type


def occur_in(type: Type | None) -> bool:
    """Whether a type has a `list<s8>` at any depth."""
    if type is None:
        return False
    return _is_signed_bytes(type) or any(map(occur_in, type["of"]))


def to_lists(type: Type | None, value: Any) -> Any:
    """Returns the value with each `list<s8>` in it as a list."""
    if type is None or value is None or not occur_in(type):
        return value
    if _is_signed_bytes(type):
        return memoryview(value).cast("b").tolist()
    inner = type["of"]
    match type["kind"]:
        case "list":
            return [to_lists(inner[0], item) for item in value]
        case "tuple":
            return tuple(map(to_lists, inner, value))
        case "option" if not isinstance(value, Some):
            return to_lists(inner[0], value)
        case "record":
            return value.__class__(*map(to_lists, inner, vars(value).values()))
        case "variant":
            case = value.__class__.__name__.rstrip("_").rpartition("_")[2]
            payload = inner[[name.lower() for name in type["names"]].index(case.lower())]
            return value if payload is None else value.__class__(to_lists(payload, value.value))
        case _:
            payload = inner[0] if isinstance(value, Ok | Some) else inner[1]
            return value.__class__(to_lists(payload, value.value))


def _is_signed_bytes(type: Type) -> bool:
    return bool(type["kind"] == "list" and type["of"][0]["kind"] == "s8")
