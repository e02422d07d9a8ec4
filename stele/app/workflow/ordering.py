"""Replaces the asyncio functions whose order depends on addresses or on the version of Python."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from stele.app import internals
from stele.app.workflow.errors import calling_line
from stele.app.workflow.futures import Future, Task
from stele.app.workflow.message_tasks import MessageHolder, note_lost
from stele.app.workflow.patching import Patcher

if TYPE_CHECKING:
    from stele.app.workflow.run import WorkflowLoop
    from stele.app.workflow.unread import Delivery


def install(patcher: Patcher) -> None:
    patcher.replace(asyncio, "all_tasks", lambda run, loop=None: _OrderedSet(run.pending_tasks()))
    patcher.replace(asyncio, "as_completed", _in_argument_order(asyncio.as_completed))
    patcher.replace(asyncio, "gather", _never_done_at_once(asyncio.gather))
    patcher.replace(asyncio, "shield", _shield)
    patcher.replace(asyncio, "wait", _with_ordered_sets(asyncio.wait))
    patcher.replace(asyncio, "wait_for", wait_for)
    patcher.replace(asyncio.tasks, internals.GATHERING_FUTURE_NAME, _gathering_future)


class _OrderedSet(set[Any]):
    """A set that yields its first members in the order given."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(members)
        super().__init__(self._order)

    def __iter__(self) -> Iterator[Any]:
        yield from filter(super().__contains__, self._order)
        yield from (member for member in super().__iter__() if member not in self._order)

    def pop(self) -> Any:
        for member in self:
            self.remove(member)
            self._order.pop(member, None)
            return member
        raise KeyError("pop from an empty set")


class _GatheringFuture(internals.GatheringFuture):  # type: ignore[misc]
    """The future that `gather` returns. Like a step, it must be awaited, unless it is done."""

    def __init__(self, run: "WorkflowLoop", children: Any, *, loop: Any) -> None:
        super().__init__(children, loop=loop)
        self.number = run.next_future_number()
        self._unawaited_number = run.unawaited.add("asyncio.gather", calling_line())

    def __hash__(self) -> int:
        return self.number

    def set_exception(self, exception: BaseException) -> None:
        super().set_exception(exception)
        self._loop.failed_futures.append(self)
        self._excuse()

    def set_result(self, result: Any) -> None:
        super().set_result(result)
        self._excuse()

    def add_done_callback(self, callback: Any, /, **options: Any) -> None:
        super().add_done_callback(callback, **options)
        self._loop.unawaited.discard(self._unawaited_number)

    def cancel(self, msg: Any = None) -> Any:
        self._excuse()
        return super().cancel(msg)

    def _excuse(self) -> None:
        if not self._loop.has_returned:  # after that, the ending is cancelling its children
            self._loop.unawaited.discard(self._unawaited_number)


class _MessageGatheringFuture(MessageHolder, _GatheringFuture):
    """The future that `gather` returns in a workflow that has messages."""

    def __init__(self, run: "WorkflowLoop", children: Any, *, loop: Any) -> None:
        _GatheringFuture.__init__(self, run, children, loop=loop)
        self.note_wanted()
        self._holders = [child for child in children if isinstance(child, MessageHolder)]
        for child in self._holders:
            child.waiter = self

    def deliveries(self) -> "list[Delivery]":
        if not internals.has_result(self):
            return []
        return [delivery for child in self._holders for delivery in child.deliveries()]

    def set_exception(self, exception: Any, /) -> None:
        _GatheringFuture.set_exception(self, exception)
        for child in self._holders:
            child.has_lost = True

    def set_result(self, result: Any, /) -> None:
        _GatheringFuture.set_result(self, result)
        if self.has_reader:
            self._loop.unread.keep(self.deliveries())


def _gathering_future(run: "WorkflowLoop", children: Any, *, loop: Any) -> _GatheringFuture:
    cls = _MessageGatheringFuture if run.has_messages else _GatheringFuture
    return cls(run, children, loop=loop)


class _DoneSet(_OrderedSet):
    """What a `wait` found done. Code that finds a task in it knows of that task's message."""

    def __contains__(self, member: object) -> bool:
        is_done = super().__contains__(member)
        if is_done and isinstance(member, MessageHolder):
            member.note_read()
        return is_done

    def __iter__(self) -> Iterator[Any]:
        for member in super().__iter__():
            if isinstance(member, MessageHolder) and not member.is_dismissed:
                member.note_read()
            yield member

    def __len__(self) -> int:
        """Code that counts the tasks knows of all their messages."""
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return super().__len__() > 0


def _note_wait(futures: list[Any], done: set[Any], is_for_first: bool) -> None:
    """Of several that were done when it needed only one, the code may look at just one."""
    for future in futures:
        if future not in done:
            note_lost(future)
        elif isinstance(future, MessageHolder):
            future.is_reported = True
            if not future.is_dismissed and (len(done) == 1 or not is_for_first):
                future.note_read()


def _never_done_at_once(original: Callable[..., Any]) -> Callable[..., Any]:
    """Since Python 3.12, `gather` reads a finished future at once. So that gets a stand-in."""

    def gather(run: "WorkflowLoop", *awaitables: Any, **options: Any) -> Any:
        children = [
            _shield(run, awaitable)
            if isinstance(awaitable, asyncio.Future) and awaitable.done()
            else awaitable
            for awaitable in awaitables
        ]
        return original(*children, **options)

    return gather


def _watch(awaitable: Any) -> "asyncio.Future[Any]":
    future: asyncio.Future[Any] = asyncio.ensure_future(awaitable)
    if isinstance(future, Task):
        future.is_watched = True
    return future


def _with_ordered_sets(original: Callable[..., Any]) -> Callable[..., Any]:
    async def wait(run: "WorkflowLoop", fs: Any, **options: Any) -> tuple[set[Any], set[Any]]:
        if asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
            raise TypeError(f"expect a list of futures, not {type(fs).__name__}")
        futures = list(fs)
        for future in futures:
            if isinstance(future, Task):
                future.is_watched = True
        done, pending = await original(futures, **options)
        if run.has_messages:
            _note_wait(futures, done, options.get("return_when") == asyncio.FIRST_COMPLETED)
        return (
            _DoneSet(future for future in futures if future in done),
            _OrderedSet(future for future in futures if future in pending),
        )

    return wait


def _in_argument_order(original: Callable[..., Any]) -> Callable[..., Any]:
    def as_completed(run: "WorkflowLoop", fs: Any, **options: Any) -> Any:
        if asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
            raise TypeError(f"expect an iterable of futures, not {type(fs).__name__}")
        futures = [_watch(awaitable) for awaitable in dict.fromkeys(fs)]
        # A future made by `asyncio.Future()` hashes by address, so it gets a stand-in.
        numbered = Future | Task | _GatheringFuture
        futures = [
            future if isinstance(future, numbered) else _shield(run, future) for future in futures
        ]
        return original(futures, **options)

    return as_completed


def _shield(run: "WorkflowLoop", arg: Any) -> "asyncio.Future[Any]":
    """Unlike asyncio's own, it leaves an error that it cannot pass on to be reported."""
    inner = _watch(arg)
    if isinstance(inner, Task):
        inner.is_shielded = True
    outer = run.create_future()

    def pass_on(_: object) -> None:
        if outer.done():
            return
        if inner.cancelled():
            outer.cancel()
        elif (error := inner.exception()) is not None:
            outer.set_exception(error)
        else:
            outer.set_result(inner.result())
            if isinstance(inner, MessageHolder) and not inner.is_dismissed:
                inner.note_read()

    def stop_waiting(_: object) -> None:
        inner.remove_done_callback(pass_on)
        if outer.cancelled():
            note_lost(inner)

    inner.add_done_callback(pass_on)
    outer.add_done_callback(stop_waiting)
    return outer


async def wait_for(_run: "WorkflowLoop", fut: Any, timeout: float | None) -> Any:
    """Works as in Python 3.12. That of 3.11 starts a task, and can swallow a cancel."""
    if timeout is not None and timeout <= 0:
        fut = asyncio.ensure_future(fut)
        if not fut.done():
            fut.cancel()
    async with asyncio.timeout(timeout):
        return await fut
