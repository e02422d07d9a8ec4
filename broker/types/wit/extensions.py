"""Generates the extension interfaces, which submit, await, schedule or stub a function."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from broker.types.wit.library import TYPES
from broker.types.wit.model import Use, WitInterface, member, named
from sandbox.js.program import Bindings, CallStyle
from sandbox.types import Signature, Type

SUFFIXES = "-obelisk-ext", "-obelisk-schedule", "-obelisk-stub"
EXT, SCHEDULE, STUB = SUFFIXES

# The interface of `obelisk:types` that declares each type. The rest are in `execution`.
_INTERFACE_OF_TYPE = {"join-set": "join-set", "schedule-at": "time"}
_INVOKE_ERROR = Type("variant", (Type("string"),), ("invalid-name",))


class Extension(NamedTuple):
    """A generated interface, and what each of its functions does."""

    interface: WitInterface
    bindings: Bindings


def is_generated(name: str) -> bool:
    """Whether the name of a package or an interface has an extension's suffix."""
    return name.partition("@")[0].partition("/")[0].endswith(SUFFIXES)


def extend(
    original: WitInterface, functions: Collection[str], stubs: Collection[str]
) -> list[Extension]:
    """Generates the extensions for some functions of an interface. `stubs` holds full names."""
    builders = [_Builder(original, functions, suffix) for suffix in SUFFIXES]
    ext, schedule, stub = builders
    for name in functions:
        returns = original.functions[name].returns
        assert returns is not None
        join_set = "join-set", Type("borrow", (ext.host("join-set"),))
        child = "execution-id", ext.host("execution-id")
        label = "label", Type("string")
        ext.add(name, "submit", [join_set], child[1], with_params=True)
        ext.add(
            name, "await_next", [join_set], _result(returns, ext.host("await-next-extension-error"))
        )
        ext.add(name, "get", [child], _result(returns, ext.host("get-extension-error")))
        ext.add(name, "invoke", [label], _result(returns, ext.invoke_error()), with_params=True)
        if f"{original.name}.{name}" in stubs:
            params = [("execution-id", stub.host("execution-id")), ("execution-result", returns)]
            stub.add(name, "stub", params, _result(None, stub.host("stub-error")))
        else:
            at = "schedule-at", schedule.host("schedule-at")
            schedule.add(name, "schedule", [at], schedule.host("execution-id"), with_params=True)
    return [
        Extension(builder.interface, builder.bindings) for builder in builders if builder.bindings
    ]


def _result(ok: Type | None, error: Type) -> Type:
    return Type("result", (ok, error))


def _names_in(type: Type | None) -> Iterator[str]:
    if type is not None:
        yield from type.names
        for inner in type.of:
            yield from _names_in(inner)


class _Builder:
    """Collects the functions and types of one extension interface."""

    def __init__(self, original: WitInterface, functions: Collection[str], suffix: str) -> None:
        self._original = original
        self.interface = WitInterface(original.name.replace("/", f"{suffix}/", 1))
        self.bindings: Bindings = {}
        self._references: dict[str, Type] = {}
        # The original's types come first, so that they keep their names if one of ours clashes.
        for signature in map(original.functions.__getitem__, functions):
            for name in _names_in(Type("tuple", (*signature.params, signature.returns))):
                self.interface.uses[name] = Use(original.name, name)

    def host(self, name: str) -> Type:
        """Imports a type from `obelisk:types`, and returns a reference to it."""
        if name not in self._references:
            here = self.interface.free_name(name)
            self.interface.uses[here] = Use(
                member(TYPES, _INTERFACE_OF_TYPE.get(name, "execution")), name
            )
            self._references[name] = named(here)
        return self._references[name]

    def invoke_error(self) -> Type:
        name = "invoke-extension-error"
        if name not in self._references:
            here = self.interface.free_name(name)
            self.interface.types[here] = _INVOKE_ERROR
            self._references[name] = named(here)
        return self._references[name]

    def add(
        self,
        function: str,
        style: CallStyle,
        leading: list[tuple[str, Type]],
        returns: Type,
        *,
        with_params: bool = False,
    ) -> None:
        own = self._original.functions[function]
        params = dict(zip(own.names, own.params, strict=True)) if with_params else {}
        for param, type in reversed(leading):
            while param in params:
                param = f"obelisk-{param}"
            params = {param: type} | params
        name = f"{function}-{style.replace('_', '-')}"
        self.interface.functions[name] = Signature(tuple(params), tuple(params.values()), returns)
        self.bindings[name] = style, f"{self._original.name}.{function}"
