"""A function of a component that is ready to run, and how its imports are served."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec import Struct

from sandbox.js.program import Bindings, Runtime
from sandbox.types import Signature


class ComponentProgram(Struct, kw_only=True):
    runtime: Runtime
    export: str  # interface.function
    digest: str  # the SHA-256 of the component
    read: Callable[[], Awaitable[bytes]]  # called only if this machine has not compiled it
    memory_limit: int
    value_limit: int
    interfaces: Mapping[str, Bindings] = {}  # imported interface -> its functions
    with_json: Mapping[str, Signature] = {}  # imports some of whose strings stand for `json`
    muted: Sequence[str] = ()  # of stdout and stderr
