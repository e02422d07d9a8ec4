"""Checks that retries and cancels never repeat a side effect, or cut one short."""

from itertools import pairwise

from scripts.chaos_run.evidence import Evidence, Record
from scripts.chaos_run.expected import is_cancelled
from scripts.chaos_run.violation import Found, Violation


def check(evidence: Evidence) -> Found:
    for record in evidence.records.values():
        yield from _retries(record)
        if record.name == "refund":
            yield from _refund(record, evidence)


def _retries(record: Record) -> Found:
    """A retry runs only the step that failed: nothing that succeeded, lost or was cancelled."""
    for ending, following in pairwise(record.all("finished", "retried")):
        if following["event"] != "retried":
            continue
        outcome = ending.get("outcome", {})
        is_failure = "err" in outcome and not is_cancelled(outcome)
        if not is_failure or (record.parent and record.name != "fragile"):
            yield Violation("revived", record.id, f"ran again after it ended with {outcome}")


def _refund(record: Record, evidence: Evidence) -> Found:
    """Once the workflow has its step's error, a cancel does not stop the refund."""
    for step in record.all("submitted")[1:]:
        refund = evidence.records.get(f"{record.id}.{step['member']}")
        if refund and is_cancelled(refund.outcome or {}):
            yield Violation("cut short", refund.id, "was a refund, and was cancelled")
