"""Which part of a failed workflow's history a retry takes back. Pure: it reads only the history.

Nothing is deleted. `Rewound` undoes the events after a position, and each `Reopened` undoes one
response of its member.

A history cannot say whether the workflow still wanted a child that it had not joined: the loser
of a race looks just like the rest of a fan-out. So such a child is *deferred*. The replay machine
reopens it only when the code waits for it again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from journal.model import events as ev
from journal.read.queries import History
from stele_core import ids

Start = ev.Submitted | ev.Delayed
Step = Start | ev.Scheduled | ev.Stubbed

_NOT_ITS_CHOICE = ("timed_out", "nondeterminism_detected", "cancelled")


class RetryPlan(Struct):
    keep: int  # how many events stand
    again: list[Start]  # the children and delays that run again at once
    deferred: list[ev.Submitted]  # the children that run again if the code waits for them
    failed: list[Start]  # every child and delay that did not end well, whether it runs again or not
    stopped: set[str]  # those that ended while the workflow itself was cancelling them
    time_left: dict[str, int] = {}  # of those delays that race a child, and are not at a set time
    deadline: float = math.inf  # the first of those that are
    refusal: str | None = None

    def obstacle(self, now: int) -> str | None:
        """Why it must not be carried out, as the rest of a sentence."""
        late = "raced a step against a timer whose time has come."
        return self.refusal or (late if self.deadline <= now else None)

    def due(self, delay: ev.Delayed, now: int) -> int:
        return now + self.time_left[delay.member] if delay.member in self.time_left else delay.due


def effective_history(history: History) -> History:
    """The history as the code is to see it. Undone events keep their places."""
    marks = [n for n, event in enumerate(history.events) if type(event) is ev.Rewound]
    if not marks:
        return history
    events, undone = list(history.events), ev.Undone()
    reopenings = (
        event for event in events[: pending_retry_index(history)] if type(event) is ev.Reopened
    )
    stale = Counter(event.member for event in reopenings)
    for mark in marks:
        rewound = history.events[mark]
        assert isinstance(rewound, ev.Rewound)
        events[rewound.to : mark + 1] = [undone] * (mark + 1 - rewound.to)
    # It is tried on the newest code afresh, and what set it back before is forgiven.
    events[1 : marks[-1]] = [
        undone if isinstance(e, ev.LifecycleEvent) else e for e in events[1 : marks[-1]]
    ]
    for index, event in enumerate(history.events):
        # The seed outlasts every retry, and the latest retry says which children are deferred.
        if type(event) is ev.Seeded or index == marks[-1]:
            events[index] = event
    responses = []
    for response in history.responses:
        stale[response.member] -= 1
        if stale[response.member] < 0:
            responses.append(response)
    return History(events, responses, history.size)


def deferred(events: Sequence[ev.Event]) -> set[str]:
    """The children that the latest retry deferred, and that have not been reopened since."""
    members: set[str] = set()
    for event in events:
        if type(event) is ev.Rewound:
            members = set(event.deferred)
        elif type(event) is ev.Reopened:
            members.discard(event.member)
    return members


def pending_retry_index(history: History) -> int | None:
    """Where the retry is that nobody has rewound yet, if there is one."""
    for index in range(len(history.events) - 1, 0, -1):
        if type(event := history.events[index]) is ev.Retried:
            return index
        if type(event) is ev.Rewound or not isinstance(event, ev.LifecycleEvent):
            break
    return None


def plan(history: History) -> RetryPlan:
    """For a history whose last event is its end."""
    run = _FailedRun(history)
    made = RetryPlan(run.keep, [], [], run.failed_starts(), run.stopped(), refusal=run.refusal())
    for start in run.again:
        if isinstance(start, ev.Submitted) and run.may_be_unwanted(start):
            made.deferred.append(start)
        else:
            made.again.append(start)
    for delay in run.racing_delays():
        if delay.member not in run.failed:
            made.deadline = 0  # it has already fired
        elif delay.when.at is not None:
            made.deadline = min(made.deadline, delay.due)
        else:
            made.time_left[delay.member] = run.time_left(delay)
    return made


class _FailedRun:
    """Which children and delays failed, and which of those errors the code had already met."""

    def __init__(self, history: History) -> None:
        timed = (e for e in history.events if isinstance(e, ev.Delayed | ev.Reopened))
        self._dues = {event.member: event.due for event in timed}
        self._all_events = history.events
        ended, history = history.events[-1], effective_history(history)
        assert isinstance(ended, ev.Finished)
        self._ending, events = msgspec.json.decode(ended.outcome), history.events
        self._responses = {it.member: it for it in reversed(history.responses)}
        self._starts = starts = {it.member: it for it in events if isinstance(it, Start)}
        self.failed = {
            member
            for member, response in self._responses.items()
            if member in starts and not ev.is_ok(response.outcome)
        }

        last = max((n for n, event in enumerate(events) if isinstance(event, Step)), default=0)
        cut = _before_the_error(events, last, self.failed)
        self._ended_on_an_error, kept = cut is not None, events[:cut]
        self.keep = len(kept)
        self._interrupted = any(isinstance(event, ev.Interrupted) for event in kept)
        self._joined = {event.member for event in kept if isinstance(event, ev.Joined)}

        # A direct call's error was met if any step came after it.
        self._met = {m for m in self.failed if ids.is_one_off(m) and starts[m] is not events[last]}
        self._met |= self.failed & self._joined
        unmet = self.failed - self._met
        closed = {event.set for event in kept if isinstance(event, ev.Closed)}
        self.again = [it for m, it in starts.items() if m in unmet and ids.set_of(m) not in closed]

        # The errors that the code was handed after its last step, or was about to be.
        self._final = {event.member for event in events[self.keep :] if type(event) is ev.Joined}
        self._final |= {member for member in unmet if ids.is_one_off(member)}
        self._passed_over = _passed_over(kept)
        self._lost = _lost_to_a_timer(events[: last + 1], self.failed)

    def may_be_unwanted(self, child: ev.Submitted) -> bool:
        """Whether the workflow may have given up on a child that failed or was cancelled."""
        if child.member in self._final:
            return False
        # A stub has no effect, and its answer may come before the workflow waits for it.
        return child.kind != "stub" or child.member in self._passed_over

    def failed_starts(self) -> list[Start]:
        return [start for member, start in self._starts.items() if member in self.failed]

    def stopped(self) -> set[str]:
        """The failed members that ended while the workflow was closing their set.

        Any other that was cancelled was cancelled from outside.
        """
        closings = _closings(self._all_events)
        was_told = self._final | self._joined
        if _kind(self._ending) in _NOT_ITS_CHOICE:
            was_told = self._joined
        stopped = {it.member for it in self._all_events if type(it) is ev.Interrupted and it.member}
        for member in self.failed - was_told:
            spans = closings[None] + closings[ids.set_of(member)]
            if any(start <= self._responses[member].at <= end for start, end in spans):
                stopped.add(member)
        return stopped

    def refusal(self) -> str | None:
        chose_to_end = not self._ended_on_an_error and _kind(self._ending) not in _NOT_ITS_CHOICE
        # A later step may have failed too, while it is an earlier error that the workflow gave.
        gave_earlier = (
            self._ended_on_an_error
            and self._gave_an_error_of(self._met)
            and not self._gave_an_error_of(it.member for it in self.again)
        )
        if self._interrupted or gave_earlier or (chose_to_end and self._met):
            return "took further steps after its error."
        if chose_to_end and self.again:
            return "chose to end while steps were open, and would do so again."
        if any(it.member in self._lost and it.member in self._final for it in self.again):
            return "went on without a step that lost to a timer, and would now run that step again."
        return None

    def racing_delays(self) -> Iterator[ev.Delayed]:
        """Those not yet joined that share a set with a child that runs again."""
        sets = {ids.set_of(it.member) for it in self.again if isinstance(it, ev.Submitted)}
        for member, start in self._starts.items():
            is_racing = member not in self._joined and ids.set_of(member) in sets
            if is_racing and isinstance(start, ev.Delayed):
                yield start

    def time_left(self, delay: ev.Delayed) -> int:
        """When it was cancelled."""
        return max(0, self._dues[delay.member] - self._responses[delay.member].at)

    def _gave_an_error_of(self, members: Iterable[str]) -> bool:
        outcomes = (msgspec.json.decode(self._responses[member].outcome) for member in members)
        return any(outcome["err"] == self._ending["err"] for outcome in outcomes)


def _before_the_error(events: list[ev.Event], last: int, failed: set[str]) -> int | None:
    """How many events come before the first error that the code met after its last step."""
    if (
        isinstance(step := events[last], Start)
        and ids.is_one_off(step.member)
        and step.member in failed
    ):
        return last + 1
    for index in range(last + 1, len(events)):
        event = events[index]
        if isinstance(event, ev.Interrupted | ev.Refused) or (
            isinstance(event, ev.Joined) and event.member in failed
        ):
            return index
    return None


def _passed_over(events: list[ev.Event]) -> set[str]:
    """The children whose set the code looked at, once they had started."""
    unseen, passed_over = defaultdict[str, list[str]](list), set[str]()
    for event in events:
        if type(event) is ev.Submitted:
            unseen[ids.set_of(event.member)].append(event.member)
        elif type(event) is ev.Joined:
            passed_over.update(unseen.pop(event.set, ()))
    return passed_over


def _lost_to_a_timer(events: list[ev.Event], failed: set[str]) -> set[str]:
    """The children, other than stubs, whose set ran out of timers after they had started.

    A workflow that sets another timer is still waiting for them.
    """
    racing, outrun = defaultdict[str, list[str]](list), list[str]()
    timers = Counter[str]()  # not yet joined, by set
    for event in events:
        if type(event) is ev.Submitted and event.kind != "stub":
            racing[ids.set_of(event.member)].append(event.member)
        elif type(event) is ev.Delayed:
            timers[ids.set_of(event.member)] += 1
        elif type(event) is ev.Joined and event.member and ids.is_delay(event.member):
            timers[event.set] -= 1
            if event.member not in failed:
                outrun += racing.pop(event.set, ())
    return {member for member in outrun if not timers[ids.set_of(member)]}


def _closings(events: list[ev.Event]) -> defaultdict[str | None, list[tuple[int, int]]]:
    """From when to when the workflow was closing each set or, under None, all of them."""
    closings = defaultdict[str | None, list[tuple[int, int]]](list)
    finished_at = 0
    for event in reversed(events):
        if type(event) is ev.Finished:
            finished_at = event.at
        elif type(event) is ev.Closing:
            closings[None].append((event.at, finished_at))
        elif type(event) is ev.Closed:
            closings[event.set].append((event.at, finished_at))
    return closings


def _kind(outcome: dict[str, dict[str, str]]) -> str | None:
    return outcome.get("execution_failed", {}).get("kind")
