"""The figures that a run reports."""

from collections import Counter
from http import HTTPStatus
from itertools import pairwise

from scripts.chaos_run import expected, messages
from scripts.chaos_run.evidence import Evidence, Record
from scripts.chaos_run.plan import APPS
from scripts.chaos_run.shards import shard_of


def figures(evidence: Evidence) -> dict[str, int]:
    """Count the work that was done, and how much of it the faults disturbed."""
    records = evidence.records.values()
    events = Counter(event["event"] for record in records for event in record.events)
    functions = [record.events[0]["function"] for record in records]
    return {
        "invocations": len(evidence.accepted) + len(evidence.submitted),
        "executions": len(records),
        **{
            f"  of the {app} app": sum(name.startswith(prefix) for name in functions)
            for app, prefix in APPS.items()
        },
        "  on the second shard": sum(shard_of(record.id) for record in records),
        "side effects": len(evidence.effects),
        "cancelled": sum(expected.is_cancelled(record.outcome or {}) for record in records),
        "leases taken back": events["abandoned"],
        "turns in isolation": events["isolated"],
        "  alone, as its worker died": sum(map(_turns_cut_short, records)),
        "retried": sum(bool(record.all("retried")) for record in records if not record.parent),
        "deadlines missed": sum(record.outcome == {"ok": "timed out"} for record in records),
        "messages received": sum(map(len, messages.received(evidence).values())),
        "messages rejected": sum(map(len, messages.rejected(evidence).values())),
        "payments taken": sum(sent.status == HTTPStatus.OK for sent in evidence.payments),
        "payments refused": sum(sent.status == HTTPStatus.NOT_FOUND for sent in evidence.payments),
        "continued as new": sum(map(expected.has_continued, records)),
        "moved to new code": events["upgraded"],
        "kept on old code": events["stayed"],
    }


def _turns_cut_short(record: Record) -> int:
    """Count a workflow's turns alone that ended with its lease being taken back."""
    return sum(
        (first["event"], second["event"]) == ("isolated", "abandoned")
        and first["lease"] == second["lease"]
        and not first.get("in_group")
        for first, second in pairwise(record.events)
    )
