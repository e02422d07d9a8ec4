"""An asyncio event loop that does no I/O: its timers and steps are operations for the host."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context
from typing import Any, NoReturn

from stele.app import internals
from stele.app.failures import format_traceback
from stele.app.workflow import guards
from stele.app.workflow.active import thread
from stele.app.workflow.continuation import ContinuedAsNew
from stele.app.workflow.errors import calling_line, refuse
from stele.app.workflow.futures import Future, Request, StepOperation, Task, Timer
from stele.app.workflow.generators import AsyncGenerators
from stele.app.workflow.message_tasks import MessageTask
from stele.app.workflow.receiving import MessageRequest
from stele.app.workflow.step import UnawaitedSteps
from stele.app.workflow.unread import UnreadMessages
from stele_core.apps import turns
from stele_core.durations import MAX_DURATION
from stele_core.text import encodable

_FIRST_SWEEP = 16  # how many tasks and futures are created before finished ones are dropped


def _refusing(what: str) -> Any:
    def method(*_args: Any, **_kwargs: Any) -> NoReturn:
        refuse(what)

    return method


class EventLoop(asyncio.AbstractEventLoop):
    """Holds the callbacks, tasks and outstanding operations of one run.

    It keeps every unfinished task alive, so that the garbage collector ends none.
    """

    def __init__(self, now_ms: int, has_messages: bool) -> None:
        self._now_ms = now_ms  # exact on replay only if the host was told that it was read
        self._has_read_clock = False
        self.was_cancelled = False  # from outside
        self.is_delivering_cancel = False  # in the turn that a cancel from outside arrives
        self.is_cancel_put_off = False  # until the code has taken a result and waits again
        self.unawaited = UnawaitedSteps()
        self.failed_futures: list[asyncio.Future[Any]] = []
        self.has_messages = has_messages
        self.unread = UnreadMessages(self)
        self._returns: list[turns.Operation] = []  # see `send_before_receives`
        self._ready: list[asyncio.Handle] = []
        self._tasks: list[Task] = []
        self.generators = AsyncGenerators(self)
        self._growth = 0  # tasks, futures and generators since the last sweep
        self._sweep_at = _FIRST_SWEEP
        self._task_count = 0
        self._future_count = 0
        self._operation_count = 0
        # This turn's operations in order, by the id of whatever can withdraw each.
        self._unsent: dict[int, Request | Timer | turns.Operation] = {}
        self._outstanding: dict[int, Request | Timer] = {}  # by number
        self._is_closed = False
        self.turn = 0

    # Operations.

    def request(self, operation: StepOperation) -> Request:
        request = Request(self, operation)
        self._unsent[id(request)] = request
        return request

    def send_request(self, request: Request) -> None:
        self._unsent[id(request)] = request

    def reject_message(self, number: int, reason: str) -> None:
        reject = turns.Reject(number, encodable(reason))
        self._unsent[id(reject)] = reject

    def send_before_receives(self, operation: turns.Cancel | turns.PutBack) -> None:
        """Queues what may return a message, which the turn's receives must find in its place."""
        self._returns.append(operation)

    def give_up(self, waiter: MessageRequest | Timer, before_receives: bool = False) -> None:
        """Cancels a receive or a timer, whose answer is then ignored."""
        number = waiter.operation.number
        if not number:
            self.withdraw(waiter)
        elif self._outstanding.pop(number, None) is None:
            return
        elif before_receives:
            self.send_before_receives(turns.Cancel(number))
        else:
            self.send_cancel(number)

    def withdraw(self, unsent: Request | Timer) -> None:
        self._unsent.pop(id(unsent), None)

    def send_cancel(self, number: int) -> None:
        cancel = turns.Cancel(number)
        self._unsent[id(cancel)] = cancel

    def log(self, level: str, message: str) -> None:
        """Adds a line to the execution's log."""
        line = turns.Log(level, encodable(message))
        self._unsent[id(line)] = line

    def publish(self, operation: turns.State | turns.Emit | turns.Tags) -> None:
        self._unsent[id(operation)] = operation

    def open_requests(self) -> list[Request]:
        """Returns the steps that have no answer yet, whether or not they have been sent."""
        waiters = *self._outstanding.values(), *self._unsent.values()
        return [waiter for waiter in waiters if isinstance(waiter, Request)]

    def is_waiting_for_host(self) -> bool:
        """Whether any step or timer has no answer yet."""
        if self._outstanding:
            return True
        return any(isinstance(waiter, Request | Timer) for waiter in self._unsent.values())

    def _take_operations(self) -> list[turns.Operation]:
        """Numbers them only now, so that one that was withdrawn leaves no trace."""
        operations: list[turns.Operation] = []
        for unsent in self._unsent.values():
            if isinstance(unsent, (Request, Timer)):
                self._operation_count += 1
                unsent.operation.number = self._operation_count
                self._outstanding[self._operation_count] = unsent
                operations.append(unsent.operation)
            else:
                operations.append(unsent)
        self._unsent.clear()
        if self._returns:
            is_receive = [type(operation) is turns.Receive for operation in operations]
            first = [*is_receive, True].index(True)
            operations[first:first] = self._returns
            self._returns = []
        self.turn += 1
        if self._has_read_clock:
            self._has_read_clock = False
            operations.append(turns.Clock())
        return operations

    def read_clock(self) -> int:
        """Returns the run's time in milliseconds, and has the host record it."""
        self._has_read_clock = True
        return self._now_ms

    def _settle(self, number: int, answer: turns.Answer) -> None:
        waiter = self._outstanding.pop(number, None)
        if type(waiter) is MessageRequest:
            # Its task goes first, or a task that polls could cancel it and so lose the message.
            others = self._ready
            self._ready = []
            waiter.settle(answer)
            self._ready += others
        elif isinstance(waiter, Request):
            waiter.settle(answer)
        elif waiter is not None:
            self._ready.append(waiter)

    def _run_ready(self) -> None:
        """Runs one iteration of the loop."""
        ready = self._ready
        self._ready = []
        internals.run_handles(ready)

    # Tasks.

    def pending_tasks(self) -> list[Task]:
        # Not `task.done()`, which tells a `MessageTask` that the code has looked at it.
        return [task for task in self._tasks if not Task.done(task)]

    def take_pending_tasks(self) -> list[Task]:
        """Returns the pending tasks, and forgets every task."""
        pending = self.pending_tasks()
        self._tasks = []
        return pending

    def next_future_number(self) -> int:
        self._future_count += 1
        return self._future_count

    def sweep_if_due(self) -> None:
        """Forgets what has finished, except for errors that nothing has read."""
        self._growth += 1
        if self._growth < self._sweep_at:
            return
        self._tasks = [
            task for task in self._tasks if not Task.done(task) or internals.has_unread_error(task)
        ]
        self.failed_futures = [
            future for future in self.failed_futures if internals.has_unread_error(future)
        ]
        kept = len(self._tasks) + len(self.failed_futures) + len(self.generators.unfinished())
        self._growth = 0
        self._sweep_at = kept + _FIRST_SWEEP

    # What asyncio calls.

    def time(self) -> float:
        return self.read_clock() / 1000

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        if thread.run is self:
            self._ready.append(handle)
        elif thread.run is not None:
            refuse("use another run's task or future", "Keep them out of module globals.")
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        if math.isnan(delay):
            raise ValueError("Invalid delay: NaN (not a number)")
        timer = Timer(self._now_ms / 1000 + delay, callback, args, self, context)
        # The rounding drops the error of a float that is the difference of two times.
        ms = round(delay * 1000, 2)
        timer.operation = turns.Timer(0, 0)
        if ms <= 0:
            self.call_soon(self._ready_timer, timer)
        elif ms <= MAX_DURATION:  # a longer one, such as for `sleep(math.inf)`, never fires
            timer.operation.ms = math.ceil(ms)
            self._unsent[id(timer)] = timer
        return timer

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def _ready_timer(self, timer: Timer) -> None:
        """asyncio runs a timer that is due after the callbacks that are ready."""
        self._ready.append(timer)

    def _timer_handle_cancelled(self, timer: Timer) -> None:
        self.give_up(timer)

    def create_future(self) -> Future:
        future = Future(loop=self)
        future.number = self.next_future_number()
        self.sweep_if_due()
        return future

    def create_task(self, coro: Any, *, name: str | None = None, **options: Any) -> Task:
        self.sweep_if_due()
        self._task_count += 1
        if name is None:
            name = f"Task-{self._task_count}"
        if options.get("eager_start") is None:
            options.pop("eager_start", None)
        cls = MessageTask if self.has_messages else Task
        task = cls(coro, self._task_count, calling_line(), loop=self, name=name, **options)
        self._tasks.append(task)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if thread.run is self and not isinstance(error, ContinuedAsNew):
            details = f"\n{format_traceback(error)}" if error else ""
            self.log("error", f"{context['message']}{details}")

    default_exception_handler = call_exception_handler

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return not self._is_closed

    def is_closed(self) -> bool:
        return self._is_closed

    run_in_executor = _refusing(guards.THREAD)
    subprocess_exec = subprocess_shell = _refusing(guards.PROCESS)
    add_signal_handler = _refusing("handle signals")
    run_forever = run_until_complete = _refusing("run an event loop")
    getaddrinfo = getnameinfo = add_reader = add_writer = _refusing(guards.NETWORK)
    create_connection = create_server = create_datagram_endpoint = _refusing(guards.NETWORK)
    create_unix_connection = create_unix_server = _refusing(guards.NETWORK)
    connect_read_pipe = connect_write_pipe = _refusing(guards.NETWORK)
    sock_connect = sock_accept = sock_sendall = sock_sendto = _refusing(guards.NETWORK)
    sock_recv = sock_recv_into = sock_recvfrom = _refusing(guards.NETWORK)
