"""Patches the process once, in ways that act only while a run's code executes on a thread."""

import logging
import threading
from typing import Any

from stele.app import internals
from stele.app.workflow import clock, entropy, guards, ordering, step, task_groups
from stele.app.workflow.active import outside_run, thread
from stele.app.workflow.patching import Patcher

_lock = threading.Lock()
_is_installed = False


def install() -> None:
    """Installs the clock, entropy and guards. Call it before the app is imported, if you can."""
    global _is_installed
    with _lock:
        if _is_installed:
            return
        patcher = Patcher()
        clock.install(patcher)
        entropy.install(patcher)
        guards.install(patcher)
        ordering.install(patcher)
        patcher.apply()
        step.install()
        task_groups.install()
        internals.wrap_import_lock(_exempt_imports)
        _exempt_log_handlers()
        _is_installed = True


def _exempt_imports(lock_manager: Any) -> type:
    """A module's body runs once in a process, so it is no part of the run that imports it."""

    # Every import holds one of these. Wrapping a function would add a frame to its warnings.
    class ModuleLockManager(lock_manager):  # type: ignore[misc]
        def __enter__(self) -> None:
            super().__enter__()
            self._run = thread.run
            thread.run = None

        def __exit__(self, *error: object) -> None:
            thread.run = self._run
            super().__exit__(*error)

    return ModuleLockManager


def _exempt_log_handlers() -> None:
    """A handler may write files or use the network, and sees nothing of a replay."""
    original = logging.Handler.handle

    def handle(self: logging.Handler, record: logging.LogRecord) -> Any:
        if thread.run is None:
            return original(self, record)
        if thread.run.is_replaying:
            return False
        with outside_run():
            return original(self, record)

    logging.Handler.handle = handle  # type: ignore[method-assign]
