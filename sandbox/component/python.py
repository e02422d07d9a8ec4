"""What the adapter of a Python guest asks for, as python_runtime/stele-host.wit declares it."""

import msgspec

from sandbox.component.requests import Asking, Table, served
from sandbox.component.wasi import System
from sandbox.component.workflow import Workflow
from sandbox.guest import Ending, Faulted, Threw, Trapped

PYTHON_HOST = "stele:python/stele-host"


class Failed(Exception):
    """The guest has asked for its run to end."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class PythonHost:
    """Serves one run."""

    def __init__(self, system: System, workflow: Workflow) -> None:
        self._system = system
        self._workflow = workflow
        self._took_cancellation = False
        self.stack = ""

    def replaying_format2(self) -> Asking[bool]:
        return self._system.replaying_format_2()

    def seed(self) -> Asking[bytes]:
        return self._system.seed()

    def take_cancellation(self) -> Asking[bool]:
        if not self._workflow.just_interrupted or (yield from self._system.replaying_format_2()):
            return False
        self._workflow.interrupted = False
        self._took_cancellation = True
        return True

    def set_stack(self, stack: str) -> None:
        self.stack = stack

    def fail(self, failure: str, reason: str) -> None:
        if failure == "cancelled" and self._took_cancellation:
            raise Failed(Threw(msgspec.Raw(b"null"), cause="cancelled"))
        if failure == "exception":
            raise Failed(Trapped(reason, stack=self.stack))
        raise Failed(Faulted(reason, self.stack))


PYTHON: Table = served(
    PYTHON_HOST, PythonHost, "replaying-format2 seed take-cancellation set-stack fail"
)
