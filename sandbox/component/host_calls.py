"""How an import is served: by a function, or by a generator that yields requests to the host."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import msgspec

from sandbox.guest import HostCall
from sandbox.types import snake

T = TypeVar("T")

HostCalls = Generator[HostCall, bytes, T]
ImportTable = dict[str, Callable[..., Any]]  # by `interface.function`, with no version

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class HostError(Exception):
    """The host's error. Unless the import has a case for it, it ends the run for good."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Trap(Exception):
    """Ends the run as a trap in the guest does."""


def call_host(op: str, body: object = None) -> HostCalls[Any]:
    reply = _decode((yield HostCall(op, _encode(body))))
    if "error" in reply:
        raise HostError(reply["error"]["message"], reply["error"]["code"])
    return reply["ok"]


def ok(value: object = None) -> dict[str, object]:
    return {"ok": value}


def err(value: object = None) -> dict[str, object]:
    return {"err": value}


def interface_functions(prefix: str, by: type, names: str) -> ImportTable:
    """Table entries for the methods of a class that have these names."""
    return {f"{prefix}.{name}": getattr(by, snake(name)) for name in names.split()}


def resource_methods(interface: str, resource: str, by: type, names: str) -> ImportTable:
    """Each is called on the object that its handle stands for."""

    def on_handle(method: str) -> Callable[..., Any]:
        def serve(_owner: object, target: object, *args: object) -> Any:
            if not isinstance(target, by):
                raise TypeError(f"that is no {resource}")
            return getattr(target, method)(*args)

        return serve

    return {f"{interface}.[method]{resource}.{n}": on_handle(snake(n)) for n in names.split()}
