"""Workers outside the sandbox. Importing this loads neither wasmtime nor the engine's packages."""

from stele.errors import PermanentError, TaskError
from stele.external.client import Task, TaskClient, TaskRefused
from stele.external.steps import current_task
from stele.external.worker import Worker

__all__ = [
    "PermanentError",
    "Task",
    "TaskClient",
    "TaskError",
    "TaskRefused",
    "Worker",
    "current_task",
]
