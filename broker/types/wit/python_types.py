"""Describes WIT functions for the adapter of a Python guest, in the names that Python gives them.

A type is described by its `kind` and its inner types, `of`. One that has a class also has that
class's `name`, the `modules` that may hold the class, and the `names` of its fields or cases.
"""

import keyword
from collections.abc import Mapping
from typing import Any

from broker.types.wit.model import WitInterface, named
from sandbox.types import Type, snake

Description = dict[str, Any]

_CLASS_KINDS = ("record", "variant", "enum", "flags", "own")

# These give a child's outcome as a `result` inside their own. The adapter raises a failed one.
_OUTCOME_SUFFIXES = ("-await-next", "-get", "-invoke")
_OUTCOME_FUNCTIONS = ("join-next", "join-next-try", "get-result-json", "call-json")


class Describer:
    """Describes the functions of WIT interfaces as JSON.

    Resolve their types first, since that refuses recursive and oversized ones.
    """

    def __init__(self, interfaces: Mapping[str, WitInterface], modules: Mapping[str, list[str]]):
        """`modules` has the full names of the Python modules of each interface."""
        self._interfaces = interfaces
        self._modules = modules

    def functions(self, interface_name: str) -> dict[str, Description]:
        """Describes an interface's functions, apart from the methods of its resources."""
        interface = self._interfaces[interface_name]
        return {
            _identifier(name): {
                "params": [self._type(interface, param) for param in signature.params],
                "returns": self._type(interface, signature.returns),
                "gives_outcome": _gives_outcome(interface_name, name),
            }
            for name, signature in interface.functions.items()
            if "[" not in name
        }

    def _type(
        self, interface: WitInterface, type: Type | None, name: str = ""
    ) -> Description | None:
        if type is None:
            return None
        if type.kind == "borrow":
            return self._type(interface, type.of[0])
        if type.kind == "named":
            [name] = type.names
            if use := interface.uses.get(name):
                return self._type(self._interfaces[use.interface], named(use.name))
            return self._type(interface, interface.types[name], name)
        described: Description = {
            "kind": type.kind,
            "of": [self._type(interface, inner) for inner in type.of],
        }
        if type.kind in _CLASS_KINDS:
            spell = _identifier if type.kind == "record" else _class_name
            described["name"] = _class_name(name)
            described["names"] = [spell(member) for member in type.names]
            described["modules"] = self._modules[interface.name]
        return described


def _gives_outcome(interface: str, function: str) -> bool:
    if interface.startswith("obelisk:workflow/"):
        return function in _OUTCOME_FUNCTIONS
    return "-obelisk-ext/" in interface and function.endswith(_OUTCOME_SUFFIXES)


def _identifier(name: str) -> str:
    spelt = snake(name).lower()
    return f"{spelt}_" if keyword.iskeyword(spelt) else spelt


def _class_name(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("-"))
