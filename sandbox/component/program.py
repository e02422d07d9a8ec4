"""Describes a component's function to the sandbox."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec import Struct

from sandbox.js.program import Bindings, Runtime
from sandbox.types import Signature


class ComponentProgram(Struct, kw_only=True):
    """One exported function of a component, with its limits and the bindings of its imports."""

    runtime: Runtime
    export: str  # interface.function
    digest: str  # the SHA-256 of the component
    read: Callable[[], Awaitable[bytes]]  # called only if this machine has not compiled it
    memory_limit: int
    value_limit: int
    interfaces: Mapping[str, Bindings] = {}  # imported interface -> its functions
    with_json: Mapping[str, Signature] = {}  # imports some of whose strings stand for `json`
    muted: Sequence[str] = ()  # which of "stdout" and "stderr" are not logged
