"""External tasks: executions that a poller outside locks, does and reports on."""

import base64
import binascii
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from broker import outcomes, values
from broker.catalog import Registry
from broker.functions import TOPIC, Function
from broker.rejection import Rejection
from broker.wit import parse_name, snake
from journal.events import AttemptFailed, Created, Outcome, to_text
from journal.journal import Journal
from journal.transitions import FailureReport, Fetch, Hold, Release, Settle, Task
from sandbox.guest import Returned, Threw

MOST_AT_ONCE = 500
LONGEST_MS = 10**12

_REFUSALS = {
    "unknown": ("TASK_NOT_FOUND", "There is no such task."),
    "not_locked": ("TASK_STATE_CONFLICT", "The task is not locked: it is waiting, or has ended."),
    "lapsed": ("TASK_LOCK_EXPIRED", "The lock ran out, so the task was offered again."),
    "wrong_owner": ("TASK_WRONG_OWNER", "The task has passed on, and is held under another lock."),
}
_REFUSALS["lease_lost"] = _REFUSALS["lapsed"]
_decode_tasks = msgspec.json.Decoder(list[Task]).decode
_decode_task = msgspec.json.Decoder(Task).decode


def task_id(execution: str) -> str:
    """Pollers put it in a path unescaped."""
    return base64.urlsafe_b64encode(execution.encode()).rstrip(b"=").decode()


def execution_id(task: str) -> str:
    try:
        return base64.urlsafe_b64decode(task + "==").decode()
    except (binascii.Error, ValueError):
        raise Rejection(*_REFUSALS["unknown"]) from None


def function_name(topic: str) -> str:
    """An `activity_external` is offered on the topic of its full name."""
    return topic if parse_name(topic) else TOPIC + topic


def variables(function: Function, created: Created) -> Any:
    params = msgspec.json.decode(created.params, type=list[Raw])
    if function.takes_input:
        return params[0]
    return {snake(param.name): value for param, value in zip(function.params, params, strict=True)}


class ExternalTasks:
    """A refusal is a `Rejection` with one of the wire protocol's codes."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry
        self._turns = deque(journal.shards)

    async def function(self, task: Task) -> Function:
        return await self._registry.function(task.created.function, task.version)

    async def fetch(
        self, worker: str, subscriptions: Mapping[str, Collection[str]], most: int, lock_ms: int
    ) -> list[Task]:
        """Look once. `subscriptions` has, by topic, the workflows wanted or none for all."""
        wanted = {
            function_name(topic): dict.fromkeys(processes, True)
            for topic, processes in subscriptions.items()
        }
        step = Fetch(worker, wanted, min(most, MOST_AT_ONCE), min(lock_ms, LONGEST_MS))
        self._turns.rotate()
        for shard in list(self._turns):
            if tasks := _decode_tasks((await shard.send(step))["tasks"]):
                return tasks
        return []

    def release(self, task: Task) -> None:
        """For a task that never reached its poller. Uses no attempt."""
        self._journal.of(task.id).post(Release(id=task.id, token=task.token))

    async def hold(
        self, id: str, worker: str, token: str | None, lock_ms: int | None = None
    ) -> Task:
        """The execution `id`, if this poller holds it. `lock_ms` moves the end of its lock."""
        step = Hold(id, worker, token, None if lock_ms is None else min(lock_ms, LONGEST_MS))
        if isinstance(verdict := await self._journal.of(id).send(step), str):
            raise Rejection(*_REFUSALS[verdict])
        return _decode_task(verdict["task"])

    async def complete(self, task: Task, submitted: bytes | Raw) -> None:
        """`submitted` is a JSON object. A result that does not fit leaves the task locked."""
        function = await self.function(task)
        if not function.takes_input:
            submitted = msgspec.json.decode(submitted, type=dict[str, Raw]).get("result", b"null")
        settings = (await self._registry.current()).settings
        outcome = outcomes.judge(function, Returned(bytes(submitted)), settings).outcome
        if outcome.kind != "ok":
            reason = values.decode(outcome.json.encode())["execution_failed"]["reason"]
            raise Rejection("ENGINE_REJECTED", reason)
        await self._settle(Settle(id=task.id, token=task.token, result=outcome))

    async def fail(
        self,
        task: Task,
        message: str,
        *,
        retries: int = 0,
        wait_ms: int = 0,
        error: Raw | None = None,
        permanent: bool = False,
    ) -> None:
        """With `retries` the poller has it offered again. Otherwise its function's policy rules.

        `error` is a value of the function's error type, for one that is not a string.
        """
        function = await self.function(task)
        outcome, retry = self._judge_failure(function, message, error)
        step = Settle(id=task.id, token=task.token, report=FailureReport())
        if retries > 0:
            step.report, step.wait_ms = FailureReport(min(retries, 2**31)), min(wait_ms, LONGEST_MS)
        elif retry and not permanent and task.attempt <= function.max_retries:
            step.wait_ms = outcomes.backoff_ms(function, task.attempt)
        if step.wait_ms is None:
            step.result = outcome
        else:
            step.event = to_text(AttemptFailed(task.attempt, Raw(outcome.json), step.wait_ms))
        await self._settle(step)

    def _judge_failure(
        self, function: Function, message: str, error: Raw | None
    ) -> tuple[Outcome, bool]:
        # Like a network fault, a bare message is worth a retry under every return type.
        text = Raw(msgspec.json.encode(message[: outcomes.LONGEST_TEXT]))
        threw = Threw(text, cause="network") if error is None else Threw(error)
        verdict = outcomes.judge(function, threw, self._registry.catalog.settings)
        return verdict.outcome, verdict.retry

    async def _settle(self, step: Settle) -> None:
        if (verdict := await self._journal.of(step.id).send(step)) in _REFUSALS:
            raise Rejection(*_REFUSALS[verdict])
