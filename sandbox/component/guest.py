"""A run of a component's function, as a `Guest`."""

import struct
from collections.abc import Callable, Generator
from time import monotonic
from types import GeneratorType
from typing import Any, Literal, NamedTuple

import msgspec
from wasmtime.component import ExportIndex

from sandbox.component.compiler import root_cause
from sandbox.component.fiber import ComponentFiber
from sandbox.component.program import ComponentProgram
from sandbox.component.python import Failed, PythonHost
from sandbox.component.requests import Asking, HostError, Trap, ask
from sandbox.component.values import BadJson, Inexact, Reader, SomeNone, TooLarge, Writer
from sandbox.component.wasi import System
from sandbox.component.workflow import JoinSetHandle, Workflow, failure_of
from sandbox.engine import resources
from sandbox.engine.cores import QUICK, Cores, run
from sandbox.engine.fiber import DONE, SLICED, Fault
from sandbox.guest import MIB, Deadline, Ending, Faulted, HostCall, Returned, Step, Threw, Trapped
from sandbox.types import Signature

MAX_HANDLES = 100_000
SYSTEM_ROOM = 8 * MIB  # for the arguments of one call to WASI or to the log

# What goes wrong when a guest declares a WASI function with types of its own.
_MISUSE = (AttributeError, Inexact, LookupError, OverflowError, TypeError, ValueError, struct.error)

# Yields a request and is sent the reply, or yields None to have the guest compute.
Running = Generator[HostCall | None, Any, Any]


class Import(NamedTuple):
    name: str
    signature: Signature
    owner: Literal["workflow", "system", "python"]  # which of the run's objects serves it
    serve: Callable[..., Any]


class CallPlan(NamedTuple):
    """What every run of one function has in common."""

    name: str
    program: ComponentProgram
    export: ExportIndex
    signature: Signature
    imports: list[Import]  # by number


class _Handles:
    """The objects that the guest holds as resources."""

    def __init__(self, fiber: ComponentFiber) -> None:
        self._fiber, self._last = fiber, 0
        self._things: dict[int, object] = {}

    def give(self, thing: object) -> int:
        if len(self._things) >= MAX_HANDLES:
            raise Trap(f"It holds {MAX_HANDLES:,} resources, the limit. Drop those it has used.")
        self._last += 1
        self._things[self._last] = thing
        return self._fiber.wrap(self._last)

    def take(self, wrapped: int, owned: bool) -> object:
        handle = self._fiber.unwrap(wrapped)
        return self._things.pop(handle) if owned else self._things[handle]

    def dropped(self) -> list[object]:
        handles, self._fiber.dropped = self._fiber.dropped, []
        return [self._things.pop(handle) for handle in handles]


class ComponentGuest:
    def __init__(
        self, fiber: ComponentFiber, plan: CallPlan, deadline: Deadline, cores: Cores
    ) -> None:
        self.deadline = deadline
        self._fiber, self._plan, self._cores = fiber, plan, cores
        self._program, self._handles = plan.program, _Handles(fiber)
        is_workflow = plan.program.runtime == "workflow"
        self._system = System(plan.program.memory_limit, plan.program.muted, is_workflow)
        self._workflow = Workflow()
        self._python = PythonHost(self._system, self._workflow)
        self._running: Running | None = None
        self._closed = False

    @property
    def size(self) -> int:
        return min(self._fiber.touched, self._program.memory_limit)

    async def start(self, params: bytes) -> Step:
        self._running = self._run(params)
        return await self._advance(None)

    async def reply(self, answer: bytes) -> Step:
        return await self._advance(answer)

    def close(self) -> None:
        if not self._closed:
            self._closed, self._running = True, None
            self._cores.discard(self._fiber)

    async def _advance(self, sent: object) -> Step:
        assert self._running is not None
        until = monotonic() + QUICK
        try:
            while (asked := self._running.send(sent)) is None:
                try:
                    sent = run(self._fiber, until)
                    if sent is SLICED:
                        sent = await self._cores.finish(self._fiber, self.deadline, self._plan.name)
                        until = monotonic() + QUICK
                except Fault as fault:
                    sent = fault.with_traceback(None)
                if sent is SLICED:
                    return self.deadline.exceeded()
        except StopIteration as stop:
            ending: Ending = stop.value
            return ending
        return asked

    def _run(self, params: bytes) -> Running:
        ending: Ending
        try:
            ending = yield from self._call(params)
        except Fault as fault:
            ending = self._trapped(root_cause(str(fault)))
        except Trap as trap:
            ending = Trapped(str(trap))
        except HostError as refused:
            ending = Faulted(str(refused))
        except Failed as failed:
            ending = failed.ending
        except TooLarge:
            ending = self._too_large()
        yield from self._system.flush()
        return ending

    def _call(self, params: bytes) -> Running:
        fiber, signature = self._fiber, self._plan.signature
        yield from self._compute()  # the instance
        writer = Writer(self._handles)
        args = writer.row(signature.params, msgspec.json.decode(params))
        fiber.call(self._plan.export, args, len(signature.params))
        yield from self._compute()
        reader = Reader(self._handles, self._program.value_limit)
        try:
            result = reader.at(signature.returns, fiber.result)
        except Inexact as inexact:
            path = inexact.path.removeprefix(".")
            raise HostError(f"In its result, {path} {inexact.problem}") from None
        yield from self._workflow.close_dropped()
        if "ok" in result:
            return Returned(msgspec.json.encode(result["ok"]))
        error = msgspec.json.encode(result["err"])
        if not self._workflow.interrupted:
            return Threw(msgspec.Raw(error), self._python.stack)
        if result["err"] is not None and result != failure_of(signature.returns):
            # The outcome will say only that it was cancelled.
            yield from ask(
                "log", ["warn", f"It was cancelled, and gave the error {error.decode()}"]
            )
        return Threw(msgspec.Raw(error), cause="cancelled")

    def _compute(self) -> Running:
        """Serve the guest's imports until the call in progress ends."""
        while True:
            state = yield None
            if isinstance(state, Fault):
                raise Fault(*state.args)
            if self._fiber.dropped:
                dropped = self._handles.dropped()
                self._workflow.dropped.extend(it for it in dropped if isinstance(it, JoinSetHandle))
            if state is DONE:
                return
            called = self._plan.imports[self._fiber.called]
            yield from (self._serve_workflow if called.owner == "workflow" else self._serve_system)(
                called
            )

    def _serve_workflow(self, called: Import) -> Asking[None]:
        yield from self._workflow.close_dropped()
        self._workflow.just_interrupted = False
        try:
            args = yield from self._durable_arguments(called.signature)
        except BadJson as cause:
            raise HostError(f"It gave {called.name} a string that must be JSON: {cause}.") from None
        except Inexact as inexact:
            path = inexact.path.removeprefix(".")
            raise HostError(f"In its call of {called.name}, {path} {inexact.problem}") from None
        yield from self._serve(called, self._workflow, args)

    def _durable_arguments(self, signature: Signature) -> Asking[list[Any]]:
        reader = Reader(self._handles, self._program.value_limit)
        try:
            return reader.row(signature.params, self._fiber.args, signature.names)
        except SomeNone:
            if not (yield from self._system.replaying_format_2()):
                raise
        reader.allow_some_none()
        return reader.row(signature.params, self._fiber.args, signature.names)

    def _serve_system(self, called: Import) -> Asking[None]:
        owner = self._python if called.owner == "python" else self._system
        try:
            reader = Reader(self._handles, SYSTEM_ROOM, binary=True)
            args = reader.row(called.signature.params, self._fiber.args)
            yield from self._serve(called, owner, args)
        except TooLarge:
            raise Trap(f"It gave {called.name} over {SYSTEM_ROOM // MIB} MiB. Give less.") from None
        except _MISUSE:
            raise HostError(
                f"It declares {called.name} with types that WASI 0.2 does not give it. "
                "Build it against the standard WIT."
            ) from None

    def _serve(self, called: Import, owner: object, args: list[Any]) -> Asking[None]:
        result = called.serve(owner, *args)
        if isinstance(result, GeneratorType):
            result = yield from result
        writer = Writer(self._handles)
        self._fiber.resume(writer.one(called.signature.returns, result) or None)

    def _trapped(self, cause: str) -> Ending:
        memory = (
            f"the limit is {self._program.memory_limit // MIB} MiB for each run, "
            "which `stele config set memory_limit` changes."
        )
        if "call stack exhausted" in cause:
            return Trapped("It ran out of stack. Look for endless recursion or very deep nesting.")
        if "fuel allocated for hostcalls" in cause:  # wasmtime's own bound on one crossing
            return self._too_large()
        if "exceeds memory limits" in cause:
            return Trapped(f"It needs more memory just to start: {memory}")
        if "count too high" in cause:
            return Faulted(f"It cannot start: {cause}. Build it as one module, with one memory.")
        if "unreachable" not in cause:
            return Trapped(f"It trapped: {cause}.")
        # If the system refused it memory below its limit, that is not the function's failure.
        resources.require_memory(self._program.memory_limit - self.size)
        return Trapped(f"It aborted, and its log may say why. If it ran out of memory, {memory}")

    def _too_large(self) -> Faulted:
        return Faulted(
            f"It made a value that is larger than the limit of {self._program.value_limit:,} "
            "bytes. `stele config set value_limit` changes it.",
            too_large=True,
        )
