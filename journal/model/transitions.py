"""Every change to the journal. Each class is the argument of its file in lua/transitions/.

A verdict is a word, or a small dict. `lease_lost` means that nothing changed, `taken` that
another dispatcher handled the entry, `stale` that the catalog has moved on, and `again` that an
earlier entry is still in someone's hands.
"""

import re
from typing import Any, Literal

from msgspec import Struct

from journal.model.events import Created, Kind, Outcome

LEASE_SECONDS = 5.0

Verdict = Any


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class _LuaArgument(Struct, omit_defaults=True, gc=False):
    """Defaults are left out, and so are nil in Lua."""


class NewExecution(_LuaArgument):
    """An execution to create, with all that Lua will need to know about it."""

    id: str
    name: str
    version: str
    kind: Kind
    failure: str  # as JSON, the error that callers get if the engine ends it
    created: str  # its first event
    on_cancel: Literal["stop", "throw"] | None = None
    request: str | None = None  # a digest of function and params, to recognise a repeat
    start_at: int | None = None
    queue: str | None = None  # its name and, after a space, whatever else sets its queue apart
    partition: str | None = None  # a digest of the value by which it takes turns
    approval: str | None = None  # for a handler: its realm and, after a space, the revision
    retention_ms: int | None = None  # if its function has its own
    attempts: int | None = None  # for an external task whose lapsed locks use them up
    paused: bool = False


class Requester(_LuaArgument):
    """Where a request came from, and where its reply goes."""

    invocation: str | None = None
    consumer: str | None = None
    reply_to: str | None = None


class Offer(_LuaArgument):
    """How much work of each pool the sender of a batch will take."""

    activity: int = 0
    workflow: int = 0
    only: list[str] | None = None  # Lua patterns
    skip: list[str] | None = None  # functions, or single queues


class Lease(_LuaArgument, array_like=True):
    created: Created
    id: str
    token: str
    kind: Kind
    version: str
    attempt: int
    unstarted: bool = False  # unless it is an activity, whether `created` is its whole history
    deaths: int = 0
    cancel: Literal["stop", "throw", "force"] | None = None
    answer: str | None = None  # for a stub, the answer that came before it


class CodeVersion(_LuaArgument):
    """The code that a workflow is on and, if that is not the newest, why."""

    version: str
    on_cancel: Literal["stop", "throw"] | None = None
    note: str | None = None


# What an `Append` can do besides storing events.


class _Effect(_LuaArgument, tag_field="effect", tag=_snake_case):
    pass


class StartChild(_Effect):
    new: NewExecution


class StartTimer(_Effect):
    member: str
    due: int


class CancelMember(_Effect):
    """Cancel a member, if it is unfinished and may be cancelled."""

    member: str


class StartRoot(_Effect):
    """Create a top-level execution, and say in a response for `member` whether that worked."""

    member: str
    new: NewExecution


class GiveAnswer(_Effect):
    """Answer a stub, and say in a response for `member` whether that worked."""

    member: str
    id: str
    result: Outcome


class SealJoinSet(_Effect):
    """Refuse answers to a join set that has been closed, in place of keeping them."""

    name: str


class ReopenChild(_Effect):
    """Run a failed child again."""

    member: str


Effect = StartChild | StartTimer | CancelMember | ReopenChild | SealJoinSet | StartRoot | GiveAnswer


class Transition(_LuaArgument, tag_field="step", tag=_snake_case):
    def weight(self) -> int:
        """Roughly how many executions it touches. A batch's total is bounded."""
        return 1


# Requests.


class Create(Transition):
    """-> created | exists | conflict | stale | taken"""

    new: NewExecution
    source: Requester
    revision: int


class RejectEntry(Transition):
    """-> rejected | stale | taken"""

    source: Requester
    outcome: str
    revision: int
    id: str | None = None
    name: str | None = None


class AwaitOutcome(Transition):
    """-> watching | unknown | again | taken"""

    id: str
    source: Requester


class Cancel(Transition):
    """-> cancelled | cancelling | finished | not_cancellable | no_timer | unknown | again
    | taken
    """

    id: str
    named: str  # the id that the request gave, which is not `id` for a delay
    source: Requester
    member: str | None = None
    force: bool = False


class AnswerStub(Transition):
    """-> answered | kept | repeated | {name, version} | conflict | repeat | key_reused
    | not_a_stub | finished | closed | too_many | unknown | again | taken
    """

    id: str
    outcome: str  # of the right shape, but not yet held against a type
    source: Requester
    join_set: str | None = None
    name: str | None = None
    version: str | None = None
    result: Outcome | None = None
    # For an answer to a join set, what tells a repeat from a new answer.
    digest: str | None = None  # of `outcome`
    key: str | None = None
    delivery: str | None = None


class Acknowledge(Transition):
    """-> acknowledged | taken"""

    id: str
    name: str
    source: Requester


class ClaimExpedited(Transition):
    """-> {entries} | more | done"""

    consumer: str


class Pause(Transition):
    """-> done | finished | cancelling | is_a_stub | unknown"""

    id: str
    paused: bool


class Upgrade(Transition):
    """-> upgraded | moved | finished | unknown"""

    id: str
    code_version: CodeVersion
    position: int
    event: str


class Retry(Transition):
    """-> reopened | moved | unknown"""

    id: str
    position: int


class ResendRejected(Transition):
    """-> sent | empty | cut | unknown"""

    entry: str  # of the stream of rejections


class DropRejected(Transition):
    """-> {dropped, more}"""

    entry: str
    and_older: bool = False


class Rate(_LuaArgument):
    count: int
    per_ms: int


class Limits(_LuaArgument):
    """A function's flow control, as the catalog's part `limits` has it."""

    at_once: int | None = None
    rate: Rate | None = None
    keyed: bool = False
    paused: bool = False


CatalogPart = Literal["catalog", "limits", "settings", "realms", "schedules"]
CatalogParts = dict[CatalogPart, dict[str, str]]


class NextTick(_LuaArgument):
    """When a schedule ticks next. `afresh` forgets what it has done so far."""

    next: int | None = None
    afresh: bool = False


class PublishCatalog(Transition):
    """-> published | stale"""

    revision: int
    put: CatalogParts = {}
    drop: dict[CatalogPart, list[str]] = {}
    starts: dict[str, NextTick] = {}
    becomes: int | None = None  # the revision, for a shard that copies the first one's catalog

    @classmethod
    def between(cls, revision: int, before: CatalogParts, after: CatalogParts) -> "PublishCatalog":
        step = cls(revision)
        for part, entries in after.items():
            if put := {k: v for k, v in entries.items() if before[part].get(k) != v}:
                step.put[part] = put
            if drop := [name for name in before[part] if name not in entries]:
                step.drop[part] = drop
        return step


class FireTick(Transition):
    """-> {next} | stale"""

    name: str
    due: int
    revision: int
    next: int | None = None
    missed: int = 0
    overlap: bool = False
    new: NewExecution | None = None
    problem: str | None = None  # why there is no `new`
    expires: int | None = None  # by when more ticks will have been missed than it says


# Writes by the holder of a lease.


class _LeaseWrite(Transition, kw_only=True):
    id: str
    token: str
    # For a workflow: how many events the holder has written, and how many responses it has used.
    position: int | None = None
    known: int | None = None
    logs: list[str] | None = None


class Append(_LeaseWrite, kw_only=True):
    """-> appended | not_approved | no_room | lease_lost"""

    events: list[str] | None = None
    effects: list[Effect] | None = None
    waits_on: str | None = None
    code_version: CodeVersion | None = None

    def weight(self) -> int:
        return max(1, len(self.effects or ()), len(self.events or ()) // 4)


class FailureReport(_LuaArgument):
    retries: int | None = None  # if the poller asked for the task to be offered again


class EndAttempt(_LeaseWrite, kw_only=True):
    """-> finished | retrying | overruled | lease_lost"""

    result: Outcome | None = None
    event: str | None = None
    wait_ms: int | None = None
    version: str | None = None  # if the attempt ran newer code
    ahead: str | None = None  # the token of a parent that was given the result directly
    report: FailureReport | None = None


class ReleaseLease(_LeaseWrite, kw_only=True):
    """-> released | lease_lost"""

    waits_on: str | None = None


class RejectEarlyAnswer(_LeaseWrite, kw_only=True):
    """-> dismissed | cancelled | lease_lost"""

    outcome: str


class PollLease(_LeaseWrite, kw_only=True):
    """-> current | {responses} | behind | cancelled | lease_lost"""

    fetched: int | None = None  # how far into the list of responses the holder has read


class RenewLeases(Transition):
    """-> renewed | {look}"""

    leases: list[tuple[str, str, int]]  # id, token, known

    def weight(self) -> int:
        return len(self.leases) // 4


class Heartbeat(Transition):
    """-> reported"""

    report: str | None = None


# External tasks. A lock is a lease, so a task ends with `Settle` or `Release` like any other.


class LockedTask(_LuaArgument):
    """A locked external task."""

    id: str
    token: str
    version: str
    attempt: int
    created: Created
    worker: str
    due: int  # when its lock ends
    process: str | None = None  # the name of the workflow that called it
    failures: int = 0
    retries: int = 0  # as its last failure asked


class LockTasks(Transition):
    """-> {tasks}"""

    worker: str
    subscriptions: dict[str, dict[str, bool]]  # function -> the workflows wanted, or none for all
    most: int
    lock_ms: int

    def weight(self) -> int:
        return self.most


class ExtendLock(Transition):
    """-> {task} | unknown | not_locked | lapsed | wrong_owner"""

    task: str
    worker: str
    lock: str | None = None  # its token, if the poller kept that
    lock_ms: int | None = None


# Upkeep.


class FireTimers(Transition):
    """-> {wait_ms, overtake, follow_up} | none. Each field may be absent."""


class FollowUp(Transition):
    """-> done | more"""

    def weight(self) -> int:
        return 250


class ReclaimLeases(Transition):
    """-> done | more"""


class TrimExpired(Transition):
    """-> done | more"""

    gone_ms: int  # how long a worker or a dispatcher must have been silent
    results_ms: int
    retention_ms: int


class PurgeExpired(Transition):
    """-> done | more"""

    retention_ms: int

    def weight(self) -> int:
        return 250


class DeleteVersions(Transition):
    """-> forgotten | stale"""

    revision: int
    versions: list[str]
    sources: list[str]
