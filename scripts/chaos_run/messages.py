"""Checks that each acknowledged message is received once and in order, or is kept as rejected."""

import json
from collections import Counter, defaultdict

from scripts.chaos_run.evidence import Evidence
from scripts.chaos_run.plan import ACTOR, MESSAGES_PER_SENDER
from scripts.chaos_run.violation import Found, Violation

Numbers = defaultdict[str, list[int]]  # the numbers of messages, by the id of their actor


def check(evidence: Evidence) -> Found:
    sent, taken, kept = acknowledged(evidence), received(evidence), rejected(evidence)
    for id in sorted({*sent, *taken, *kept}):
        places = Counter(taken[id] + kept[id])
        for number in sent[id]:
            if number not in places:
                yield Violation("lost", id, f"message {number} was neither received nor rejected")
        for number, times in places.items():
            if times > 1:
                yield Violation("doubled", id, f"message {number} arrived {times} times")
            if number not in sent[id]:
                yield Violation("uncaused", id, f"message {number} was never acknowledged")
        for sender in {number // MESSAGES_PER_SENDER for number in taken[id]}:
            own = [number for number in taken[id] if number // MESSAGES_PER_SENDER == sender]
            if own != sorted(own):
                yield Violation("out of order", id, f"received one sender's messages as {own}")


def acknowledged(evidence: Evidence) -> Numbers:
    numbers: Numbers = defaultdict(list)
    for reply in evidence.replies:
        entry = evidence.accepted.get(reply["invocation"], {})
        if entry.get("action") == "send" and "ok" in reply["outcome"]:
            number = json.loads(entry["value"])["number"]
            if number not in numbers[entry["id"]]:
                numbers[entry["id"]].append(number)
    return numbers


def received(evidence: Evidence) -> Numbers:
    """An actor passes what it has received from run to run, and returns it when it ends."""
    numbers: Numbers = defaultdict(list)
    for id, runs in evidence.runs().items():
        for run in runs:
            if run.name == ACTOR:
                numbers[id] += (run.outcome or {}).get("ok") or []
    return numbers


def rejected(evidence: Evidence) -> Numbers:
    """An entry that still has its key was refused, and so never reached the inbox."""
    numbers: Numbers = defaultdict(list)
    for entry in evidence.rejected:
        if entry.get("action") == "send" and "key" not in entry:
            numbers[entry["id"]].append(json.loads(entry["value"])["number"])
    return numbers
