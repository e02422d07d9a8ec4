"""External tasks: executions that a poller outside locks, does and reports on."""

import base64
import binascii
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from broker.catalog.definitions import TOPIC, Function
from broker.catalog.registry import Registry
from broker.executions import backoff, outcomes
from broker.executions.rejection import Rejection
from broker.types import offloading, values
from broker.types.names import parse_name, snake
from journal.journal import Journal
from journal.model.events import Created, Outcome
from journal.model.transitions import (
    EndAttempt,
    ExtendLock,
    FailureReport,
    LockedTask,
    LockTask,
    LockTasks,
    ReleaseLease,
)
from sandbox.guest import Returned, Threw
from stele_core.text import quote

MAX_AT_ONCE = 500

_REFUSALS = {
    "unknown": ("TASK_NOT_FOUND", "There is no such task."),
    "not_locked": ("TASK_STATE_CONFLICT", "The task is not locked: it is waiting, or has ended."),
    "lapsed": ("TASK_LOCK_EXPIRED", "The lock ran out, so the task was offered again."),
    "wrong_owner": ("TASK_WRONG_OWNER", "The task has passed on, and is held under another lock."),
}
_REFUSALS["lease_lost"] = _REFUSALS["lapsed"]


def task_id(execution: str) -> str:
    """Returns an execution's id in a form that pollers can put in a path without escaping it."""
    return base64.urlsafe_b64encode(execution.encode()).rstrip(b"=").decode()


def execution_id(task: str) -> str:
    """Undoes `task_id`."""
    try:
        return base64.urlsafe_b64decode(task + "==").decode()
    except (binascii.Error, ValueError):
        raise Rejection(*_REFUSALS["unknown"]) from None


def function_name(topic: str) -> str:
    """Returns a topic's function. The topic of an `activity_external` is its full name."""
    return topic if parse_name(topic) else TOPIC + topic


def variables(function: Function, created: Created) -> Any:
    """Returns a task's params as the object that pollers get."""
    params = msgspec.json.decode(created.params, type=list[Raw])
    if function.takes_input:
        return params[0]
    return {snake(param.name): value for param, value in zip(function.params, params, strict=True)}


def _result_in(submitted: bytes | Raw, function: Function) -> bytes | Raw:
    given = msgspec.json.decode(submitted, type=dict[str, Raw])
    if given and "result" not in given and function.returns.of[0] is not None:
        raise Rejection(
            "ENGINE_REJECTED",
            f"The variables have {quote(next(iter(given)))} but no result, which is all that "
            f'{function.name} keeps. Send {{"result": value}}.',
        )
    return given.get("result", b"null")


def _shortened(text: str) -> str:
    if len(text) <= outcomes.MAX_TEXT_LENGTH:
        return text
    kept = outcomes.MAX_TEXT_LENGTH - 40
    return f"{text[:kept]}… ({len(text) - kept:,} more characters)"


class ExternalTasks:
    """Locks, extends, completes and fails external tasks for pollers.

    A refusal is a `Rejection` with one of the wire protocol's codes.
    """

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry
        self._shard_rotation = deque(journal.shards)

    async def function(self, task: LockedTask) -> Function:
        return await self._registry.deployments.function(task.created.function, task.version)

    async def fetch(
        self, worker: str, subscriptions: Mapping[str, Collection[str]], limit: int, lock_ms: int
    ) -> list[LockedTask]:
        """Lock tasks that are waiting now. `subscriptions` has the workflows wanted, by topic."""
        wanted = {
            function_name(topic): dict.fromkeys(processes, True)
            for topic, processes in subscriptions.items()
        }
        step = LockTasks(worker, wanted, min(limit, MAX_AT_ONCE), lock_ms)
        self._shard_rotation.rotate()
        for shard in list(self._shard_rotation):
            if tasks := await shard.send(step):
                return tasks
        return []

    async def lock(self, id: str, worker: str, lock_ms: int) -> LockedTask | None:
        """Lock the execution `id`. Returns None unless it is a task that waits to be fetched."""
        verdict = await self._journal.of(id).send(LockTask(id, worker, lock_ms))
        return None if isinstance(verdict, str) else verdict

    def release(self, task: LockedTask) -> None:
        """Offers a task again that never reached its poller. This uses no attempt."""
        self._journal.of(task.id).post(ReleaseLease(id=task.id, token=task.token))

    async def check_lock(
        self, id: str, worker: str, token: str | None, lock_ms: int | None = None
    ) -> LockedTask:
        """Returns the task if this poller holds it, or raises. `lock_ms` extends its lock."""
        step = ExtendLock(id, worker, token, lock_ms)
        if isinstance(verdict := await self._journal.of(id).send(step), str):
            raise Rejection(*_REFUSALS[verdict])
        return verdict

    async def complete(self, task: LockedTask, submitted: bytes | Raw) -> None:
        """Ends a task with a JSON object of variables. If they do not fit, it stays locked."""
        function = await self.function(task)
        if not function.takes_input:
            submitted = _result_in(submitted, function)
        settings = (await self._registry.current()).settings
        ending = Returned(bytes(submitted))
        verdict = await offloading.check(
            len(submitted), outcomes.attempt_result, function, ending, settings
        )
        outcome = verdict.outcome
        if outcome.kind != "ok":
            reason = values.decode(outcome.json.encode())["execution_failed"]["reason"]
            raise Rejection("ENGINE_REJECTED", reason)
        await self._end_attempt(EndAttempt(id=task.id, token=task.token, result=outcome))

    async def fail(
        self,
        task: LockedTask,
        message: str,
        *,
        retries: int = 0,
        wait_ms: int = 0,
        error: Raw | None = None,
        permanent: bool = False,
        stack: str = "",
    ) -> None:
        """Fails an attempt. With `retries` it is retried, and otherwise its function decides.

        `error` is a value of the function's error type, for one that is not a string.
        A `wait_ms` above 0 takes the place of the function's backoff.
        """
        function = await self.function(task)
        outcome, retry = await offloading.check(
            len(error or b""), self._outcome_of_failure, function, message, error, stack
        )
        step = EndAttempt(id=task.id, token=task.token, report=FailureReport())
        if retries > 0:
            step.report = FailureReport(min(retries, 2**31))
            backoff.retry_after(step, task.attempt, outcome, wait_ms)
        else:
            result = outcomes.AttemptResult(outcome, retry and not permanent, wait_ms or None)
            backoff.finish_or_retry(step, function, task.attempt, result)
        await self._end_attempt(step)

    def _outcome_of_failure(
        self, function: Function, message: str, error: Raw | None, stack: str
    ) -> tuple[Outcome, bool]:
        if error is None:
            # Like a network fault, a bare message is worth a retry under every return type.
            text = Raw(msgspec.json.encode(_shortened(message)))
            threw = Threw(text, _shortened(stack), cause="network")
        else:
            threw = Threw(error, _shortened(stack or message))
        verdict = outcomes.attempt_result(function, threw, self._registry.catalog.settings)
        return verdict.outcome, verdict.retry

    async def _end_attempt(self, step: EndAttempt) -> None:
        if (verdict := await self._journal.of(step.id).send(step)) in _REFUSALS:
            raise Rejection(*_REFUSALS[verdict])
