"""Reads a compiled component's imports and exports as `Type`s and `Signature`s."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wasmtime import component as wasm

from sandbox.component.fiber import engine
from sandbox.types import Signature, Type


class Interface(NamedTuple):
    """The functions, types and resources of one imported or exported interface."""

    functions: dict[str, Signature]
    types: dict[str, Type]
    resources: list[str]  # those that it declares, and does not take from an earlier interface


class Shape:
    """A component's imports and exports, by name. An item that is no interface maps to None."""

    def __init__(self, component: wasm.Component) -> None:
        self._resources: list[tuple[wasm.ResourceType, str]] = []
        self.imports = self._items(component.type.imports(engine()))
        self.exports = self._items(component.type.exports(engine()))

    def _items(self, externs: Mapping[str, Any]) -> dict[str, Interface | None]:
        items: dict[str, Interface | None] = {}
        for name, extern in externs.items():
            item = extern.ty
            if isinstance(item, wasm.ComponentInstanceType):
                items[name] = self._interface(item)
            elif not (isinstance(item, wasm.ValType) or self._resource_name(item)):
                items[name] = None
        return items

    def _interface(self, instance: wasm.ComponentInstanceType) -> Interface:
        interface = Interface({}, {}, [])
        for name, extern in instance.exports(engine()).items():
            item = extern.ty
            if isinstance(item, wasm.FuncType):
                params = dict(item.params)
                interface.functions[name] = Signature(
                    tuple(params), tuple(map(self._type, params.values())), self._maybe(item.result)
                )
            elif isinstance(item, wasm.ValType):
                interface.types[name] = self._type(item)
            elif isinstance(item, wasm.ResourceType) and not self._resource_name(item):
                self._resources.append((item, name))
                interface.resources.append(name)
        return interface

    def _resource_name(self, item: object) -> str:
        return next((name for known, name in self._resources if known == item), "")

    def _maybe(self, of: wasm.ValType | None) -> Type | None:
        return None if of is None else self._type(of)

    def _type(self, of: wasm.ValType) -> Type:
        kind = type(of).__name__.removesuffix("Type").lower()
        match of:
            case wasm.ListType():
                return Type(kind, (self._type(of.element),))
            case wasm.OptionType():
                return Type(kind, (self._type(of.payload),))
            case wasm.TupleType():
                return Type(kind, tuple(map(self._type, of.elements)))
            case wasm.ResultType():
                return Type(kind, (self._maybe(of.ok), self._maybe(of.err)))
            case wasm.RecordType() | wasm.VariantType():
                members = dict(of.fields if isinstance(of, wasm.RecordType) else of.cases)
                return Type(kind, tuple(map(self._maybe, members.values())), tuple(members))
            case wasm.EnumType() | wasm.FlagsType():
                return Type(kind, (), tuple(of.names))
            case wasm.OwnType() | wasm.BorrowType():
                return Type(kind, (), (self._resource_name(of.ty),))
        return Type(kind)
