"""Every change to the journal. Each class is the argument of its file in lua/transitions/.

A transition's answer is called its verdict: a word, or a small struct. Each class declares the
type of its own, as in `Transition[Literal["published", "stale"]]`. These words are common:

- "lease_lost": the sender no longer holds the lease, and its write was not stored.
- "taken": another dispatcher has already handled this entry of the stream.
- "stale": the catalog has changed since the sender read it.
- "again": an earlier entry is still being handled, so the sender must wait and send again.
- "unknown": there is no such execution or entry.
"""

from journal.model.transitions.base import CodeVersion, NewExecution, Progress, Transition
from journal.model.transitions.catalog import (
    CatalogPart,
    CatalogParts,
    DeleteVersions,
    FireTick,
    Limits,
    NextTick,
    PublishCatalog,
    Rate,
    TickFired,
)
from journal.model.transitions.effects import (
    CancelMember,
    Effect,
    GiveAnswer,
    ReopenChild,
    SealJoinSet,
    StartChild,
    StartRoot,
    StartTimer,
)
from journal.model.transitions.external import ExtendLock, LockedTask, LockTasks
from journal.model.transitions.leases import (
    LEASE_SECONDS,
    Append,
    AppendVerdict,
    ChangedLeases,
    EndAttempt,
    FailureReport,
    Heartbeat,
    Lease,
    Offer,
    PollLease,
    RejectEarlyAnswer,
    ReleaseLease,
    RenewLeases,
)
from journal.model.transitions.maintenance import (
    FireTimers,
    FollowUp,
    PurgeExpired,
    ReclaimLeases,
    TimerStatus,
    TrimExpired,
)
from journal.model.transitions.operations import (
    DroppedEntries,
    DropRejected,
    Pause,
    ResendRejected,
    Retry,
    Upgrade,
)
from journal.model.transitions.requests import (
    Acknowledge,
    AnswerStub,
    AnswerVerdict,
    AwaitOutcome,
    Cancel,
    CancelVerdict,
    ClaimedEntries,
    ClaimExpedited,
    Create,
    CreateVerdict,
    OlderEntry,
    RejectEntry,
    Requester,
    StubFunction,
)

__all__ = [
    "LEASE_SECONDS",
    "Acknowledge",
    "AnswerStub",
    "AnswerVerdict",
    "Append",
    "AppendVerdict",
    "AwaitOutcome",
    "Cancel",
    "CancelMember",
    "CancelVerdict",
    "CatalogPart",
    "CatalogParts",
    "ChangedLeases",
    "ClaimExpedited",
    "ClaimedEntries",
    "CodeVersion",
    "Create",
    "CreateVerdict",
    "DeleteVersions",
    "DropRejected",
    "DroppedEntries",
    "Effect",
    "EndAttempt",
    "ExtendLock",
    "FailureReport",
    "FireTick",
    "FireTimers",
    "FollowUp",
    "GiveAnswer",
    "Heartbeat",
    "Lease",
    "Limits",
    "LockTasks",
    "LockedTask",
    "NewExecution",
    "NextTick",
    "Offer",
    "OlderEntry",
    "Pause",
    "PollLease",
    "Progress",
    "PublishCatalog",
    "PurgeExpired",
    "Rate",
    "ReclaimLeases",
    "RejectEarlyAnswer",
    "RejectEntry",
    "ReleaseLease",
    "RenewLeases",
    "ReopenChild",
    "Requester",
    "ResendRejected",
    "Retry",
    "SealJoinSet",
    "StartChild",
    "StartRoot",
    "StartTimer",
    "StubFunction",
    "TickFired",
    "TimerStatus",
    "Transition",
    "TrimExpired",
    "Upgrade",
]  # fmt: skip
