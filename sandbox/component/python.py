"""Implements python_runtime/stele-host.wit, which the adapter in a Python guest imports."""

import msgspec

from sandbox.component.host_calls import HostCalls, ImportTable, interface_functions
from sandbox.component.wasi import WasiState
from sandbox.component.workflow import WorkflowImports
from sandbox.guest import Faulted, GuestResult, Threw, Trapped

PYTHON_HOST = "stele:python/stele-host"


class RunAborted(Exception):
    """The guest has asked for its run to end."""

    def __init__(self, guest_result: GuestResult) -> None:
        self.guest_result = guest_result


class PythonHost:
    """The `stele-host` interface for one run."""

    def __init__(self, system: WasiState, workflow: WorkflowImports) -> None:
        self._system = system
        self._workflow = workflow
        self._took_cancellation = False
        self.stack = ""

    def replaying_format2(self) -> HostCalls[bool]:
        return self._system.replaying_format_2()

    def seed(self) -> HostCalls[bytes]:
        return self._system.seed()

    def take_cancellation(self) -> HostCalls[bool]:
        if not self._workflow.just_interrupted or (yield from self._system.replaying_format_2()):
            return False
        self._workflow.interrupted = False
        self._took_cancellation = True
        return True

    def set_stack(self, stack: str) -> None:
        self.stack = stack

    def fail(self, failure: str, reason: str) -> None:
        if failure == "cancelled" and self._took_cancellation:
            raise RunAborted(Threw(msgspec.Raw(b"null"), cause="cancelled"))
        if failure == "exception":
            raise RunAborted(Trapped(reason, stack=self.stack))
        raise RunAborted(Faulted(reason, self.stack))


PYTHON: ImportTable = interface_functions(
    PYTHON_HOST, PythonHost, "replaying-format2 seed take-cancellation set-stack fail"
)
