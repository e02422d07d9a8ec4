"""Which part of a failed workflow's history a retry takes back. Pure: it reads only the history.

Nothing is deleted. `Rewound` undoes the events after a position, and each `Reopened` undoes one
response of its member.
"""

import math
from collections import Counter

import msgspec
from msgspec import Struct

from journal import events as ev
from journal import ids
from journal.queries import History

Start = ev.Submitted | ev.Delayed
Step = Start | ev.Scheduled | ev.Stubbed

_NOT_ITS_CHOICE = ("timed_out", "nondeterminism_detected", "cancelled")


class Plan(Struct):
    keep: int  # how many events stand
    again: list[Start]  # the children and delays that run again
    time_left: dict[str, int] = {}  # of those delays that race a child, and are not at a set time
    deadline: float = math.inf  # the first of those that are
    refusal: str | None = None

    def obstacle(self, now: int) -> str | None:
        """Why it must not be carried out, as the rest of a sentence."""
        late = "raced a step against a timer whose time has come."
        return self.refusal or (late if self.deadline <= now else None)

    def due(self, delay: ev.Delayed, now: int) -> int:
        return now + self.time_left[delay.member] if delay.member in self.time_left else delay.due


def standing(history: History) -> History:
    """The history as the code is to see it. Undone events keep their places."""
    marks = [n for n, event in enumerate(history.events) if type(event) is ev.Rewound]
    if not marks:
        return history
    events, undone = list(history.events), ev.Undone()
    stale = Counter(event.member for event in events[: marks[-1]] if type(event) is ev.Reopened)
    for mark in marks:
        rewound = history.events[mark]
        assert isinstance(rewound, ev.Rewound)
        events[rewound.to : mark + 1] = [undone] * (mark + 1 - rewound.to)
    # It is tried on the newest code afresh, and what set it back before is forgiven.
    events[1 : marks[-1]] = [undone if isinstance(e, ev.Note) else e for e in events[1 : marks[-1]]]
    responses = []
    for response in history.responses:
        stale[response.member] -= 1
        if stale[response.member] < 0:
            responses.append(response)
    return History(events, responses, history.size)


def unwound(history: History) -> int | None:
    """Where the retry is that nobody has rewound yet, if there is one."""
    for index in range(len(history.events) - 1, 0, -1):
        if type(event := history.events[index]) is ev.Retried:
            return index
        if type(event) is ev.Rewound or not isinstance(event, ev.Note):
            break
    return None


def plan(history: History) -> Plan:
    """For a history whose last event is its end."""
    dues = {e.member: e.due for e in history.events if isinstance(e, ev.Delayed | ev.Reopened)}
    ended, history = history.events[-1], standing(history)
    assert isinstance(ended, ev.Finished)
    events, responses = history.events, {r.member: r for r in reversed(history.responses)}
    outcomes = {member: response.outcome for member, response in responses.items()}
    starts = {event.member: event for event in events if isinstance(event, Start)}
    failed = {m for m in starts if m in outcomes and not bytes(outcomes[m]).startswith(b'{"ok"')}
    last = max((n for n, event in enumerate(events) if isinstance(event, Step)), default=0)
    keep = _before_the_error(events, last, failed)

    seen = {m for m in failed if m[0] == "o" and starts[m] is not events[last]}
    joined = {event.member for event in events[:keep] if isinstance(event, ev.Joined)}
    seen |= failed & joined
    closed = {event.set for event in events[:keep] if isinstance(event, ev.Closed)}
    again = [
        starts[m] for m in starts if m in failed and m not in seen and ids.set_of(m) not in closed
    ]

    made = Plan(len(events) if keep is None else keep, again)

    ending = msgspec.json.decode(ended.outcome)
    errors = {m: msgspec.json.decode(outcomes[m])["err"] == ending["err"] for m in failed}
    chose_to_end = keep is None and _kind(ending) not in _NOT_ITS_CHOICE
    # A later step may have failed too, while it is an earlier error that the workflow gave.
    gave_earlier = any(errors[m] for m in seen) and not any(errors[it.member] for it in again)
    interrupted = any(isinstance(event, ev.Interrupted) for event in events[:keep])
    if interrupted or (chose_to_end and seen) or (keep is not None and gave_earlier):
        made.refusal = "took further steps after its error."
    elif chose_to_end and again:
        made.refusal = "chose to end while steps were open, and would do so again."

    racing = {ids.set_of(it.member) for it in again if isinstance(it, ev.Submitted)}
    for member in starts.keys() - joined:
        if isinstance(delay := starts[member], ev.Delayed) and ids.set_of(member) in racing:
            if member not in failed or delay.when.at is not None:
                made.deadline = min(made.deadline, delay.due if member in failed else 0)
            else:
                made.time_left[member] = max(0, dues[member] - responses[member].at)
    return made


def _before_the_error(events: list[ev.Event], last: int, failed: set[str]) -> int | None:
    """How many events come before the first error that the code met after its last step."""
    if isinstance(step := events[last], Start) and step.member[0] == "o" and step.member in failed:
        return last + 1
    for index in range(last + 1, len(events)):
        event = events[index]
        if isinstance(event, ev.Interrupted) or (
            isinstance(event, ev.Joined) and event.member in failed
        ):
            return index
    return None


def _kind(outcome: dict[str, dict[str, str]]) -> str | None:
    return outcome.get("execution_failed", {}).get("kind")
