"""Helpers for implementing a component's imports.

An implementation is a plain function, or a generator that yields `HostCall`s and is sent their
replies.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import msgspec

from sandbox.guest import HostCall
from sandbox.types import snake

T = TypeVar("T")

HostCalls = Generator[HostCall, bytes, T]
ImportTable = dict[str, Callable[..., Any]]  # by `interface.function`, with no version

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class HostError(Exception):
    """The host refused a call. Unless the import returns it as an error, the run fails for good."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Trap(Exception):
    """Ends the run as a trap in the guest does."""


def call_host(op: str, body: object = None) -> HostCalls[Any]:
    """Makes one host call. Returns the reply's value, or raises `HostError`."""
    reply = _decode((yield HostCall(op, _encode(body))))
    if "error" in reply:
        raise HostError(reply["error"]["message"], reply["error"]["code"])
    return reply["ok"]


def ok(value: object = None) -> dict[str, object]:
    return {"ok": value}


def err(value: object = None) -> dict[str, object]:
    return {"err": value}


def interface_functions(prefix: str, by: type, names: str) -> ImportTable:
    """Maps an interface's functions to the methods of `by` that have the same names."""
    return {f"{prefix}.{name}": getattr(by, snake(name)) for name in names.split()}


def resource_methods(interface: str, resource: str, by: type, names: str) -> ImportTable:
    """Maps a resource's methods to those of the Python object behind the handle."""

    def on_handle(method: str) -> Callable[..., Any]:
        def serve(_owner: object, target: object, *args: object) -> Any:
            if not isinstance(target, by):
                raise TypeError(f"that is no {resource}")
            return getattr(target, method)(*args)

        return serve

    return {f"{interface}.[method]{resource}.{n}": on_handle(snake(n)) for n in names.split()}
