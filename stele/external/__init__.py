"""Workers outside the sandbox. Importing this loads neither wasmtime nor the engine's packages."""

from stele.external.client import Task, TaskClient, TaskRefused
from stele.external.steps import PermanentError, TaskError, current_task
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
