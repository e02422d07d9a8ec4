"""The public classes of `stele.testing`: an engine, and the runs on it."""

import asyncio
import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import msgspec

from broker.executions.requests import Invocation
from broker.processes.instances import ProcessMessage
from journal.model.execution import ExecutionState
from journal.read.listing import Filter
from stele.client import streams
from stele.client.arguments import check_submit_options
from stele.client.redis_url import refusing_default
from stele.errors import Failed
from stele.testing import names
from stele.testing.app_connection import EngineConnection, start_time
from stele.testing.bridge import Bridge
from stele.testing.errors import Unfinished, as_client_errors
from stele.testing.mocks import Mocks
from stele.testing.redis_server import throwaway_url
from stele.testing.runtime import EngineRuntime
from stele.testing.timeouts import sleep_unless_debugging
from stele.views import records
from stele_core.durations import LATEST
from stele_core.exact_json import encode
from stele_core.streams import StreamItem
from stele_core.tasks import running
from workers.apps.served import AppRunner

if TYPE_CHECKING:
    from stele.app.app import App
    from stele.app.functions import AnyFunction, AppFunction

T = TypeVar("T")
Mock = TypeVar("Mock", bound=Callable[..., Any])

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)
_NO_REAL_REDIS = (
    "This call would leave the test's Engine, and reach the real Redis. Give the Engine every app "
    "that the test calls, as in pytest.mark.stele(app, other), or mock the activity that calls. "
    "To use a real Redis on purpose, pass its URL."
)


class _Phase(str):
    """A test run's `state`, which is easily mistaken for the method of a run from `start`."""

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"In a test, run.state is the text {self!r}. For what set_state was given, use "
            "run.published_state."
        )


class Engine:
    """An engine for one test, with its own Redis and a clock that the test moves.

    Each app is a `stele.App`, whose code runs in this process, or a folder. Folders are deployed
    in order, with every handler approved. Each call that acts returns once nothing more can happen
    without time or an answer, and takes at most `timeout` real seconds.
    `env` holds all the variables and secrets that sandboxed code can see.
    """

    def __init__(
        self,
        path: "App | str | os.PathLike[str]",
        *more: "App | str | os.PathLike[str]",
        env: Mapping[str, str] | None = None,
        now: datetime | None = None,
        schedules: bool = True,
        timeout: float | None = 60,
    ) -> None:
        given = path, *more
        folders = [Path(app) for app in given if isinstance(app, str | os.PathLike)]
        apps = [app for app in given if not isinstance(app, str | os.PathLike)]
        start = _ms(now or datetime.now(UTC), "now")
        self._timeout = timeout
        self._remainder = timedelta()  # advanced, but less than the clock's one millisecond
        with contextlib.ExitStack() as stack:
            with as_client_errors():
                url = stack.enter_context(throwaway_url())
            self._bridge = stack.enter_context(contextlib.closing(Bridge()))
            self._mocks = Mocks(self._bridge)
            if apps:  # their code runs in this process, and must not start real work
                stack.enter_context(refusing_default(_NO_REAL_REDIS))
            runners = [self._load(app, stack) for app in apps]
            make = partial(EngineRuntime, url, self._mocks, env or {}, start, schedules)
            self._runtime, self._runtime_task = self._wait(_open(folders, runners, make))
            connection: Any = EngineConnection(self._bridge, self._runtime, self._settle)
            for app in apps:
                stack.callback(setattr, app, "connection", app.connection)
                app.connection = connection
            self._resources = stack.pop_all()
        atexit.register(self.close)

    @property
    def now(self) -> datetime:
        return _EPOCH + self._runtime.journal.now() * _MS

    def mock(self, function: "str | AnyFunction", callable: Mock) -> Mock:
        """Replace a function. `callable` gets its arguments, and returns or raises."""
        name = self._full_name(function)
        if not isinstance(callable, Callable):  # type: ignore[arg-type]
            raise TypeError(f"The mock of {name} must be callable, as in lambda *_: {callable!r}.")
        self._mocks.by_name[name] = callable
        return callable

    @overload
    def run(
        self, function: "AppFunction[..., T, Any]", /, *arguments: Any, **keywords: Any
    ) -> "Run[T]": ...
    @overload
    def run(self, function: str, *arguments: Any, **keywords: Any) -> "Run[Any]": ...
    def run(
        self,
        function: "str | AnyFunction",
        *arguments: Any,
        id: str | None = None,
        at: datetime | None = None,
        **keywords: Any,
    ) -> "Run[Any]":
        """Start an execution. A handler or a topic takes its input as the one argument.

        `id` and `at` are the execution's. Other keywords are arguments of an app's function.
        """
        name = self._full_name(function)
        if declared := self._mocks.app_functions.get(name):
            params = declared.encode_params(*arguments, **keywords)
        elif keywords:
            raise TypeError(f"{name} takes its arguments by position, not as {min(keywords)}=.")
        else:
            params = encode(arguments, "arguments")
        start = None if at is None else _ms(at, "at")
        options = None
        if not isinstance(function, str):  # it may have come from `options`
            function._refuse_key()
            id = id or function._id
            options = check_submit_options(function._options)
            start = start or start_time(function._at, self._runtime.journal.now())
        return Run(self, self._act(self._runtime.submit(name, params, id, start, options)))

    def advance(
        self,
        by: timedelta | float = 0,
        /,
        *,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float = 0,
        milliseconds: float = 0,
        to: datetime | None = None,
    ) -> None:
        """Move the clock on, stopping at each timer, retry and tick on the way.

        `by` is a timedelta or a number of seconds.
        """
        __tracebackhide__ = True
        span = by if isinstance(by, timedelta) else timedelta(seconds=by)
        span += timedelta(days, seconds, 0, milliseconds, minutes, hours)
        start = _since_epoch(to, "to") if to else self.now - _EPOCH + self._remainder
        until, remainder = divmod(start + span, _MS)
        if until < self._runtime.journal.now():
            raise ValueError(f"The clock is at {self.now}, and cannot go back. Give Engine a now=.")
        if until > LATEST:
            raise ValueError("The clock cannot go past the year 9999. Advance it by less.")
        self._remainder = remainder
        self._wait(self._advance_to(until))
        self._mocks.raise_fault()

    def stub(self, target: str, value: Any = None, *, key: str | None = None) -> None:
        """Answer the first open stub or external task with this function, join set or id.

        With a `key` the answer goes to the stub's join set, where a repeat of it has no effect.
        """
        self._act(self._runtime.answer(target, value, None, key))

    def send_message(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        correlation_key: str | int | None = None,
        business_key: str | None = None,
    ) -> "Run[Any]":
        """Send a BPMN message, and return the run that it reached or started."""
        key = None if correlation_key is None else str(correlation_key)
        message = ProcessMessage(name, encode(variables or {}, "variables"), key, business_key)
        return Run(self, self._act(self._runtime.send_message(message)))

    def send_signal(
        self, name: str, variables: Mapping[str, Any] | None = None
    ) -> list["Run[Any]"]:
        """Send a BPMN signal, and return the runs that it woke, and then those that it started."""
        reached = self._act(self._runtime.send_signal(name, encode(variables or {}, "variables")))
        return [Run(self, id) for id in reached]

    def runs(self, function: "str | AnyFunction | None" = None) -> list["Run[Any]"]:
        """Return the top-level executions, oldest first, whatever started them."""
        wanted = (self._full_name(function),) if function else ()

        async def listed() -> list[Run[Any]]:
            runtime = self._runtime
            return [
                Run(self, execution.id)
                async for execution in runtime.journal.listing.each(Filter(wanted))
            ]

        self.advance()
        return self._wait(listed())[::-1]

    def close(self) -> None:
        atexit.unregister(self.close)
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, app: "App", stack: contextlib.ExitStack) -> AppRunner:
        # Imported here, so that a test of sandboxed code does not load pydantic.
        from stele.app.app import App
        from stele.app.runtime import output
        from stele.testing.app_runner import InProcessApp

        if not isinstance(app, App):
            raise TypeError(f"Engine takes a stele.App or a folder, and was given {app!r}.")
        runner = InProcessApp(app, self._bridge, self._mocks)
        stack.callback(runner.discard_runs)
        self._mocks.app_functions.update(app.functions)
        self._bridge.around_calls = output.capturing
        return runner

    def _full_name(self, function: "str | AnyFunction") -> str:
        if not isinstance(function, str):
            name = getattr(function, "name", None)
            if not isinstance(name, str) or name not in self._mocks.app_functions:
                raise TypeError(
                    f"{function!r} is not an activity or a workflow of this Engine's apps. Give "
                    "the Engine its app, or give a function's name."
                )
            return name
        with as_client_errors():
            return names.find(self._runtime.registry.catalog, function).name

    def _settle(self) -> None:
        """Do all the work that is due. Another thread may be moving the clock meanwhile."""
        self._wait(self._advance_to(0))
        self._mocks.raise_fault()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        with as_client_errors():
            return self._bridge.wait(work)

    def _act(self, action: Coroutine[Any, Any, T]) -> T:
        result = self._wait(action)
        self.advance()
        return result

    async def _advance_to(self, time: int) -> None:
        try:
            async with asyncio.timeout(None) as limit, running(self._expire(limit)):
                await self._runtime.advance(time)
        except TimeoutError:
            self._runtime.is_overdue = True
            self._mocks.fail(await self._runtime.timeout_error(self._timeout or 0))

    async def _expire(self, limit: asyncio.Timeout) -> None:
        if self._timeout is not None:
            await sleep_unless_debugging(self._bridge, self._timeout)
            limit.reschedule(0)
        await asyncio.Future()


class Run(Generic[T]):
    """A top-level execution. Nothing here waits for it."""

    def __init__(self, engine: Engine, id: str) -> None:
        self.id = id
        self._engine = engine
        self._runtime = engine._runtime
        self._wait = engine._wait

    @property
    def state(self) -> str:
        """One of `scheduled`, `queued`, `waiting`, `cancelling` and `finished`."""
        return _Phase(self._execution().phase)

    @property
    def published_state(self) -> Any:
        """What `set_state` was last given, as JSON values, or else None."""
        state = self._wait(self._runtime.read.state(self._execution().id))
        return msgspec.json.decode(state or b"null")

    @property
    def stream(self) -> list[StreamItem]:
        """The items that it and its steps have emitted so far."""
        id = self._execution().id
        items = self._wait(self._runtime.journal.of(id).streams.latest(id, sys.maxsize))
        return [streams.decoded(item) for item in items]

    @property
    def logs(self) -> list[str]:
        return [line.message for line in self._wait(self._runtime.read.logs(self.id))]

    @property
    def events(self) -> list[dict[str, Any]]:
        """Its history, as `stele execution events --json` has it."""
        return records.timeline(self.id, self._wait(self._runtime.read.history(self.id)))

    def outcome(self) -> dict[str, Any]:
        """Return `{"ok": …}` or `{"err": …}`. Raises `Unfinished` if there is none yet."""
        __tracebackhide__ = True
        if (outcome := self._wait(self._runtime.read.outcome(self.id))) is None:
            waits = self._wait(self._runtime.describe_waits(self.id))
            raise Unfinished(f"{self._execution().name} has not finished. {waits}")
        return msgspec.json.decode(outcome, type=dict[str, Any])

    def result(self) -> T:
        """Return the run's value. Raises its declared exception, or else `Failed`."""
        __tracebackhide__ = True
        outcome = self.outcome()
        traceback = "" if "ok" in outcome else self._wait(self._runtime.traceback(self.id))
        value: T
        if declared := self._engine._mocks.app_functions.get(self._execution().name):
            stored = self._wait(self._runtime.read.outcome(self.id))
            assert stored is not None
            value = declared.result_of(bytes(stored), traceback, self.id)
            return value
        if "ok" not in outcome:
            raise Failed(self.id, outcome, traceback)
        value = outcome["ok"]
        return value

    def stub(self, target: str, value: Any = None, *, key: str | None = None) -> None:
        """Like `Engine.stub`, but look only in this run and its children."""
        self._engine._act(self._runtime.answer(target, value, self.id, key))

    def send(self, message: object, value: Any = None, *, key: str | None = None) -> None:
        """Send a message, as an instance of a declared class or as a name and a JSON value."""
        declared = self._engine._mocks.app_functions.get(self._execution().name)
        if isinstance(message, str):
            name = message
            json = b"{}" if value is None else encode(value, "value")
        elif declared is None or value is not None:
            raise TypeError('Give a name and a value, as in send("Approve", {"by": "ann"}).')
        else:
            name, raw = declared.messages.encode(message)
            json = bytes(raw)
        invocation = Invocation("send", id=self.id, key=key, name=name, value=json)
        self._engine._act(self._runtime.send(invocation))

    def cancel(self, *, force: bool = False) -> None:
        self._engine._act(self._runtime.cancel(self.id, force))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def _execution(self) -> ExecutionState:
        return self._wait(self._runtime.read.executions([self.id]))[0]


async def _open(
    folders: list[Path], runners: Sequence[AppRunner], make: Callable[[], EngineRuntime]
) -> tuple[EngineRuntime, asyncio.Task[None]]:
    """Start a runtime. Return it, and the task that keeps it running until its loop closes."""
    runtime = make()
    ready = asyncio.Event()

    async def keep_running() -> None:
        try:
            async with runtime.started(folders, runners):
                ready.set()
                await asyncio.Future()
        finally:
            ready.set()

    task = asyncio.create_task(keep_running())
    await ready.wait()
    if task.done():
        task.result()
    return runtime, task


def _ms(time: datetime, name: str) -> int:
    return _since_epoch(time, name) // _MS


def _since_epoch(time: datetime, name: str) -> timedelta:
    if time.utcoffset() is None:
        raise ValueError(f"`{name}` needs a time zone, as in datetime.now(UTC).")
    return time - _EPOCH
