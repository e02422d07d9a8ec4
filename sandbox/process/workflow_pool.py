"""The processes that run workflows.

Workflows on today's code share one process, and so do those on each stored module. A run that has
broken or held up a process gets one to itself. As a workflow can be replayed, the runs of a
process that is lost or replaced are simply handed back.
"""

import asyncio
from time import monotonic

from sandbox.guest import Trapped
from sandbox.process.child import AppFailed, Child
from sandbox.process.guests import NoProcess, WorkflowGuest, timed_out
from sandbox.process.supervisor import IDLE_SECONDS, Supervisor
from stele_core.apps import wire

HOLD_UP_SECONDS = 1.0  # how long one step may keep other runs waiting
RETRY_SECONDS = 5.0  # how long a stored module's failure to load is remembered

Module = tuple[str, str] | None  # the name and text of a stored module, or None for today's code


class WorkflowProcess:
    """One process, and the runs that live in it."""

    def __init__(self, supervisor: Supervisor, child: Child, is_apart: bool) -> None:
        self.child = child
        self.is_retired = is_apart  # it takes no more runs, and exits when it has none
        self.guests: dict[int, WorkflowGuest] = {}
        self.used_at = monotonic()
        self._supervisor = supervisor
        self._is_apart = is_apart
        self._stepping: set[int] = set()  # the runs whose step it has not yet finished
        self._has_run = False  # since it was last measured
        self._seen_step = 0
        self._seen_at = 0.0
        self._fault: Trapped | None = None  # why it is being killed
        child.on_message = self._on_message
        child.on_exit = self._on_exit

    def step(self, guest: WorkflowGuest, message: wire.Start | wire.Reply) -> None:
        self._stepping.add(message.number)
        self._has_run = True
        self.child.send(message)

    def remove(self, guest: WorkflowGuest) -> None:
        if self.guests.pop(guest.request.number, None) is not None:
            self._has_run = True
            self.child.send(wire.Stop(guest.request.number))

    def check(self, now: float) -> None:
        if self.child.is_ending:
            return
        if self.guests:
            self.used_at = now
        elif self.is_retired:
            self.child.exit()
            return
        if self._stepping or self._has_run:
            self._has_run = False
            self.child.measure()
        number, step = self.child.status.read()
        if step != self._seen_step:
            self._seen_step = step
            self._seen_at = now
        if self.child.size > self._supervisor.max_memory:
            self._fault = Trapped(self._supervisor.memory_fault())
            self.child.kill_with_stack()
        elif step:
            self._check_step(self.guests.get(number), now - self._seen_at)

    def _check_step(self, guest: WorkflowGuest | None, seconds: float) -> None:
        if guest is None:  # a run that nobody wants is still computing, or will not tear down
            if seconds > HOLD_UP_SECONDS:
                self.child.kill()
        elif seconds > guest.seconds_left:
            self._fault = timed_out(guest.deadline.seconds)
            self.child.kill_with_stack()
        elif seconds > HOLD_UP_SECONDS and len(self._stepping) > 1:
            self._leave_to(guest)

    def _leave_to(self, slow: WorkflowGuest) -> None:
        """Let a slow run keep the process, and have the others replayed in a new one."""
        self.is_retired = True
        self._stepping = {slow.request.number}
        for guest in list(self.guests.values()):
            if guest is not slow:
                self.remove(guest)
                guest.lose("Another workflow held up its process.")

    def _on_message(self, message: wire.ToWorker) -> None:
        if type(message) is wire.Stepped:
            self._stepping.discard(message.number)
            guest = self.guests.get(message.number)
            if guest is not None:
                if message.ending is not None:
                    del self.guests[message.number]
                guest.take(message)

    def _on_exit(self) -> None:
        number, step = self.child.status.read()
        fault = self._fault or Trapped(f"Its process {self.child.exit_reason}.")
        # Memory may have been taken by a step that has just ended.
        suspect = self.guests.get(number) if step or self._fault else None
        if suspect is not None:
            self._supervisor.suspect(suspect.request.execution_id)
            # Another run may have caused a crash or used the memory, unless this one was alone.
            is_overdue = fault.timed_out and step == self._seen_step
            if is_overdue or (self._is_apart and not fault.timed_out):
                del self.guests[number]
                suspect.end(Trapped(fault.reason, fault.timed_out, self.child.last_stack))
        for guest in self.guests.values():
            guest.lose(f"The process of its workflows {self.child.exit_reason}.")
        self.guests.clear()


class WorkflowPool:
    """Finds or starts the process for each run."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._processes: set[WorkflowProcess] = set()
        self._shared: dict[Module, WorkflowProcess] = {}
        self._starting: dict[Module, asyncio.Task[WorkflowProcess]] = {}
        self._failures: dict[Module, tuple[str, float]] = {}  # why, and until when
        supervisor.checks.append(self._check)

    def adopt(self, child: Child, module: Module = None) -> WorkflowProcess:
        process = WorkflowProcess(self._supervisor, child, is_apart=False)
        self._processes.add(process)
        self._shared[module] = process
        return process

    async def guest(self, request: wire.Start, seconds: float, module: Module) -> WorkflowGuest:
        if self._supervisor.is_suspect(request.execution_id):
            process = await self._start_apart(module)
        else:
            process = await self._shared_process(module)
        if process.child.is_ending:
            raise NoProcess("The process for its workflows ended as soon as it had started.")
        if request.function not in process.child.functions:
            where = f"The stored module {module[0]}" if module else self._supervisor.target
            raise AppFailed(f"{where} has no workflow {request.function}.")
        guest = WorkflowGuest(process, request, seconds)
        process.guests[request.number] = guest
        return guest

    def evict(self, excess: int, is_urgent: bool) -> int:
        """End the unused processes of stored modules to free about `excess` bytes."""
        freed = 0
        for module, process in self._shared.items():
            is_unused = monotonic() - process.used_at > HOLD_UP_SECONDS and not process.guests
            if module is not None and is_unused and not process.is_retired and freed < excess:
                process.is_retired = True
                freed += process.child.size
        return freed

    async def _shared_process(self, module: Module) -> WorkflowProcess:
        process = self._shared.get(module)
        if process is not None and not process.is_retired and not process.child.is_ending:
            return process
        if module not in self._starting:
            task = asyncio.create_task(self._start_shared(module))
            # Its error is for the runs that wait, and they may all have been cancelled.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            self._starting[module] = task
        return await asyncio.shield(self._starting[module])

    async def _start_shared(self, module: Module) -> WorkflowProcess:
        try:
            return self.adopt(await self._start_child(module), module)
        finally:
            del self._starting[module]

    async def _start_apart(self, module: Module) -> WorkflowProcess:
        others = any(process.is_retired for process in self._processes)
        if others and not self._supervisor.has_room():
            raise NoProcess("The memory budget has no room for a process of its own.")
        process = WorkflowProcess(self._supervisor, await self._start_child(module), is_apart=True)
        self._processes.add(process)
        return process

    async def _start_child(self, module: Module) -> Child:
        reason, until = self._failures.get(module, ("", 0.0))
        if monotonic() < until:
            raise AppFailed(reason)
        try:
            return await self._supervisor.start("workflows", module)
        except OSError as error:
            raise NoProcess(str(error)) from None
        except AppFailed as error:
            if module is None:  # the same code started before, so the cause may pass
                raise NoProcess(error.message) from None
            self._failures[module] = error.message, monotonic() + RETRY_SECONDS
            raise

    def _check(self, now: float) -> None:
        for module, process in list(self._shared.items()):
            if module is not None and not process.guests and now - process.used_at > IDLE_SECONDS:
                process.is_retired = True
            if process.is_retired or process.child.is_ending:
                del self._shared[module]
        self._processes = {process for process in self._processes if not process.child.is_ending}
        for process in self._processes:
            process.check(now)
