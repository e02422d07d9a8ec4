"""What an app's pools share: starting processes, counting their memory, and a regular check."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic

from sandbox.engine.memory_budget import MemoryBudget
from sandbox.guest import MIB
from sandbox.process.child import AppFailed, Child
from sandbox.process.reaper import Reaper
from stele_core import text as wording
from stele_core.apps import wire
from stele_core.logs import log

CHECK_SECONDS = 0.05
IDLE_CHECK_SECONDS = 1.0  # how often the processes that have no work are measured
IDLE_SECONDS = 30.0  # after this, a process that is not needed exits
START_SECONDS = 120.0  # the least time that a process gets to start
START_FACTOR = 5  # it gets this many times as long as the slowest so far
MAX_SUSPECTS = 10_000


class Supervisor:
    """Starts and watches every process of one app."""

    def __init__(
        self,
        target: str,
        directory: Path,
        variables: Mapping[str, str],
        max_memory: int,
        budget: MemoryBudget | None,
    ) -> None:
        self.target = target
        self.max_memory = max_memory
        # Every process loads these, so that a later edit of the files changes no running worker.
        self.sources: dict[str, wire.Source] = {}
        self.checks: list[Callable[[float], None]] = []  # each is called with the time
        self.is_closed = False
        self._directory = directory
        self._variables = dict(variables)
        self.budget = budget
        self._reaper = Reaper()
        self._children: set[Child] = set()
        self._spares: list[tuple[bool, Child]] = []  # each with whether it is for workflows
        self._suspects: dict[str, None] = {}
        self._typical_size = 0
        self._counted_size = 0
        self._slowest_start = 0.0
        self._watching = asyncio.create_task(self._watch())

    def successor(self, spares: list[bool]) -> "Supervisor":
        """Return a supervisor with the same settings, and a spare process for each `for_workflows`.

        A spare imports Stele's runtime and then waits, so that loading an app in it is quick.
        """
        settings = self._directory, self._variables, self.max_memory, self.budget
        successor = Supervisor(self.target, *settings)
        successor._spares = [(kind, successor.spawn(kind)) for kind in spares]
        return successor

    def spawn(self, for_workflows: bool) -> Child:
        if self.is_closed:
            raise AppFailed("The worker is stopping.")
        for kind, spare in self._spares:
            if kind == for_workflows and not spare.finished.done():
                self._spares.remove((kind, spare))
                spare.spawned_at = monotonic()
                return spare
        variables = self._variables
        if for_workflows:  # so that a set of strings has the same order on every worker
            variables = variables | {"PYTHONHASHSEED": "0"}
        child = Child(self._directory, variables, self._reaper)
        child.size = self._typical_size
        self._children.add(child)
        child.finished.add_done_callback(lambda _: self._children.discard(child))
        return child

    async def start(self, role: wire.Role, stored_module: tuple[str, str] | None = None) -> Child:
        """Return a new process that is ready for work. Raises `AppFailed` or `OSError`."""
        for_workflows = role == "workflows"
        child = self.spawn(for_workflows)
        # Work waits for this process, and another worker may be able to start one.
        seconds = max(START_SECONDS, START_FACTOR * self._slowest_start)
        try:
            async with asyncio.timeout(seconds):
                await child.load(wire.Load(self.target, for_workflows, self.sources, stored_module))
                await self.serve(child, role)
        except TimeoutError:
            child.kill()
            raise AppFailed(f"{self.target} did not start within {seconds:.0f} s.") from None
        except BaseException:
            child.kill()
            raise
        return child

    async def serve(self, child: Child, role: wire.Role) -> None:
        await child.serve(role)
        self._typical_size = child.size
        self._slowest_start = max(self._slowest_start, monotonic() - child.spawned_at)
        if child.size > self.max_memory:
            raise AppFailed(
                f"{self.target} takes {child.size // MIB:,} MiB as soon as it has started, and a "
                f"process may take {wording.size(self.max_memory)}. Raise --max-memory."
            )

    def has_room(self) -> bool:
        """Whether the worker's memory budget has room for one more process."""
        self.count_memory()
        return self.budget is None or self.budget.can_cache(self._typical_size)

    def memory_ceiling(self, child: Child) -> int:
        """The size at which a process is killed, for work that is sent to it now.

        What it has already leaked does not count, so that a slow leak fails no attempt.
        """
        return self.max_memory + max(0, child.size - child.initial_size)

    def memory_fault(self) -> str:
        return (
            f"It took more than {wording.size(self.max_memory)} of memory, so its process was "
            "killed. If it needs more, raise the worker's --max-memory."
        )

    def suspect(self, execution_id: str) -> None:
        """Note that an execution may have broken a process, so that it runs apart from now on."""
        self._suspects[execution_id] = None
        if len(self._suspects) > MAX_SUSPECTS:
            del self._suspects[next(iter(self._suspects))]

    def is_suspect(self, execution_id: str) -> bool:
        return execution_id in self._suspects

    async def close(self) -> None:
        self.is_closed = True
        self._watching.cancel()
        children = list(self._children)
        for child in children:
            if child.functions:
                child.exit()
            else:
                child.kill()
        await asyncio.gather(*(child.finished for child in children), return_exceptions=True)
        self._reaper.close()
        self.count_memory()

    async def _watch(self) -> None:
        measured_at = 0.0
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            now = monotonic()
            if now > measured_at + IDLE_CHECK_SECONDS:
                measured_at = now
                for child in self._children:
                    child.measure()
                with contextlib.suppress(OSError):  # it is tried again in a second
                    self._reaper.ensure_running()
            for check in list(self.checks):
                try:
                    check(now)
                except Exception:  # every time limit depends on this loop
                    log.exception("A check of the app's processes failed inside Stele")
            self.count_memory()

    def count_memory(self) -> None:
        """Tell the worker's budget how much the processes hold."""
        if self.budget is not None:
            size = sum(child.size for child in self._children)
            self.budget.in_children += size - self._counted_size  # other apps count there too
            self._counted_size = size
