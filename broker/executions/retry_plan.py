"""Works out which part of a failed workflow's history a manual retry undoes. It does no I/O.

A history cannot say whether the workflow still wanted a child that it had not joined: the loser of
a race looks just like the rest of a fan-out. So such a child is *deferred*. The replay machine
reopens it only when the code waits for it again. A workflow that takes turns is handed every
response, wanted or not, so there every `concurrent` child is deferred.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from broker.executions.rewinds import effective_history
from journal.model import events as ev
from journal.model.history import History
from stele_core import ids

Start = ev.Submitted | ev.Delayed
# No retry goes back past these. Past a message that was put back, it would be received twice.
Step = Start | ev.Scheduled | ev.Stubbed | ev.MessagePutBack

_ENDED_BY_ENGINE = ("timed_out", "nondeterminism_detected", "cancelled")


class RetryPlan(Struct):
    """What a retry keeps of a history, and which children and delays it runs again."""

    kept_event_count: int
    to_rerun: list[Start]  # the children and delays that are reopened at once
    deferred: list[ev.Submitted]  # the children that run again if the code waits for them
    failed: list[Start]  # every child and delay that did not end well, whether it runs again or not
    stopped: set[str]  # members that ended while the workflow itself was cancelling them
    time_left: dict[str, int] = {}  # in ms, of each relative delay that races a child
    deadline: float = math.inf  # the earliest absolute delay that races a child
    refusal: str | None = None

    def obstacle(self, now: int) -> str | None:
        """Return why the retry is unsafe, as words to follow the execution's id, or None."""
        if self.refusal is None and self.deadline <= now:
            return "raced a step against a timer whose time has come."
        return self.refusal

    def due(self, delay: ev.Delayed, now: int) -> int:
        """Return when a reopened delay should fire."""
        return now + self.time_left[delay.member] if delay.member in self.time_left else delay.due


def plan(history: History) -> RetryPlan:
    """Plan the retry of a workflow, given a history that ends with `Finished`."""
    run = _FailedRun(history)
    result = RetryPlan(
        kept_event_count=run.kept_event_count,
        to_rerun=[],
        deferred=[],
        failed=run.failed_starts(),
        stopped=run.stopped(),
        refusal=run.refusal(),
    )
    for start in run.to_rerun:
        if isinstance(start, ev.Submitted) and run.may_be_unwanted(start):
            result.deferred.append(start)
        else:
            result.to_rerun.append(start)
    for delay in run.racing_delays():
        if delay.member not in run.failed:
            result.deadline = 0  # it has already fired
        elif delay.when.at is not None:
            result.deadline = min(result.deadline, delay.due)
        else:
            result.time_left[delay.member] = run.time_left(delay)
    return result


class _FailedRun:
    """Finds which children and delays failed, and which of those errors the code handled."""

    def __init__(self, history: History) -> None:
        timer_events = (
            event for event in history.events if isinstance(event, ev.Delayed | ev.Reopened)
        )
        self._due_times = {event.member: event.due for event in timer_events}
        self._all_events = history.events
        finished = history.events[-1]
        history = effective_history(history)
        assert isinstance(finished, ev.Finished)
        self._outcome = msgspec.json.decode(finished.outcome)
        events = history.events
        self._responses = {response.member: response for response in reversed(history.responses)}
        starts = {event.member: event for event in events if isinstance(event, Start)}
        self._starts = starts
        self.failed = {
            member
            for member, response in self._responses.items()
            if member in starts and not ev.is_ok(response.outcome)
        }

        last_step = max((n for n, event in enumerate(events) if isinstance(event, Step)), default=0)
        error_index = _count_events_before_error(events, last_step, self.failed)
        self._ended_on_an_error = error_index is not None
        kept = events[:error_index]
        self.kept_event_count = len(kept)
        self._interrupted = any(isinstance(event, ev.Interrupted) for event in kept)
        self._received_members = _received_in(kept)
        # The members that the code itself cancelled, and whether any step came after that.
        withdrawn = {
            event.member: index < last_step
            for index, event in enumerate(kept)
            if type(event) is ev.Cancelling
        }

        self._handled_errors = self._find_handled_errors(events[last_step], withdrawn)
        unhandled = self.failed - self._handled_errors - withdrawn.keys()
        closed = {event.set for event in kept if isinstance(event, ev.Closed)}
        self.to_rerun = [
            start
            for member, start in starts.items()
            if member in unhandled and ids.set_of(member) not in closed
        ]

        # The errors that the code received after its last step, or was about to receive.
        self._final_errors = _received_in(events[self.kept_event_count :])
        self._final_errors |= {member for member in unhandled if _is_direct(starts[member])}
        self._passed_over = _passed_over(kept)
        self._lost_races = _lost_to_a_timer(events[: last_step + 1], self.failed)

    def may_be_unwanted(self, child: ev.Submitted) -> bool:
        """Whether the workflow may have given up on a child that failed or was cancelled."""
        if child.concurrent:
            return True
        if child.member in self._final_errors:
            return False
        # A stub has no effect, and its answer may come before the workflow waits for it.
        return child.kind != "stub" or child.member in self._passed_over

    def failed_starts(self) -> list[Start]:
        return [start for member, start in self._starts.items() if member in self.failed]

    def stopped(self) -> set[str]:
        """Return the failed members that ended while the workflow was closing their join set.

        Any other cancelled member was cancelled from outside the workflow.
        """
        closings = _closing_periods(self._all_events)
        received = self._final_errors | self._received_members
        if _failure_kind(self._outcome) in _ENDED_BY_ENGINE:
            received = self._received_members
        stopped = {
            event.member
            for event in self._all_events
            if isinstance(event, ev.Interrupted | ev.Cancelling) and event.member
        }
        for member in self.failed - received:
            periods = closings[None] + closings[ids.set_of(member)]
            if any(start <= self._responses[member].at <= end for start, end in periods):
                stopped.add(member)
        return stopped

    def refusal(self) -> str | None:
        """Return why running the failed steps again could not help or is unsafe, or None."""
        chose_to_end = (
            not self._ended_on_an_error and _failure_kind(self._outcome) not in _ENDED_BY_ENGINE
        )
        # A later step may have failed too, while it is an earlier error that the workflow gave.
        ended_with_earlier_error = (
            self._ended_on_an_error
            and self._ended_with_error_of(self._handled_errors)
            and not self._ended_with_error_of(start.member for start in self.to_rerun)
        )
        if self._interrupted or ended_with_earlier_error or (chose_to_end and self._handled_errors):
            return "took further steps after its error."
        if chose_to_end and self.to_rerun:
            return "chose to end while steps were open, and would do so again."
        if any(
            start.member in self._lost_races and start.member in self._final_errors
            for start in self.to_rerun
        ):
            return "went on without a step that lost to a timer, and would now run that step again."
        return None

    def racing_delays(self) -> Iterator[ev.Delayed]:
        """Yield the unjoined delays that share a join set with a child that runs again."""
        sets = {
            ids.set_of(child.member) for child in self.to_rerun if isinstance(child, ev.Submitted)
        }
        for member, start in self._starts.items():
            is_racing = member not in self._received_members and ids.set_of(member) in sets
            if is_racing and isinstance(start, ev.Delayed):
                yield start
        # A concurrent timer that has fired is no obstacle, as the code sees that before any
        # deferred child runs.
        if any(isinstance(start, ev.Submitted) and start.concurrent for start in self.to_rerun):
            yield from (start for start in self.to_rerun if isinstance(start, ev.Delayed))

    def time_left(self, delay: ev.Delayed) -> int:
        """Return the milliseconds that a delay had left when it was cancelled."""
        return max(0, self._due_times[delay.member] - self._responses[delay.member].at)

    def _find_handled_errors(self, last_step: ev.Event, withdrawn: dict[str, bool]) -> set[str]:
        """Return the failed members that the code went on from."""
        # A direct call's error was handled if any step came after it.
        handled = {
            member
            for member in self.failed
            if _is_direct(self._starts[member]) and self._starts[member] is not last_step
        }
        handled |= (self.failed & self._received_members) - withdrawn.keys()
        handled |= {
            member
            for member, has_later_step in withdrawn.items()
            if has_later_step and member in self.failed and not ids.is_delay(member)
        }
        return handled

    def _ended_with_error_of(self, members: Iterable[str]) -> bool:
        outcomes = (msgspec.json.decode(self._responses[member].outcome) for member in members)
        return any(outcome["err"] == self._outcome["err"] for outcome in outcomes)


def _count_events_before_error(
    events: list[ev.Event], last_step: int, failed: set[str]
) -> int | None:
    """Count the events before the first error that the code received after its last step."""
    if isinstance(step := events[last_step], Start) and _is_direct(step) and step.member in failed:
        return last_step + 1
    # To hear that a step was cancelled is no error for the code that cancelled it.
    errors = failed - {event.member for event in events if type(event) is ev.Cancelling}
    for index in range(last_step + 1, len(events)):
        event = events[index]
        if isinstance(event, ev.Interrupted | ev.CallRefused) or (
            isinstance(event, ev.Joined) and event.member in failed
        ):
            return index
        if isinstance(event, ev.Settled) and not errors.isdisjoint(event.members):
            return index
    return None


def _is_direct(start: Start) -> bool:
    """Whether the code waited for this alone, and so was given its response with no event."""
    return ids.is_one_off(start.member) and not start.concurrent


def _received_in(events: list[ev.Event]) -> set[str]:
    """Return the members whose responses these events gave to the code."""
    members = set[str]()
    for event in events:
        if type(event) is ev.Joined and event.member:
            members.add(event.member)
        elif type(event) is ev.Settled:
            members.update(event.members)
    return members


def _passed_over(events: list[ev.Event]) -> set[str]:
    """Return the children whose join set the code joined at least once after they started."""
    not_yet_joined = defaultdict[str, list[str]](list)
    passed_over = set[str]()
    for event in events:
        if type(event) is ev.Submitted:
            not_yet_joined[ids.set_of(event.member)].append(event.member)
        elif type(event) is ev.Joined:
            passed_over.update(not_yet_joined.pop(event.set, ()))
    return passed_over


def _lost_to_a_timer(events: list[ev.Event], failed: set[str]) -> set[str]:
    """Return the children, other than stubs, that lost a race with their set's last timer.

    A workflow that sets another timer is still waiting for them.
    """
    racing = defaultdict[str, list[str]](list)
    losers = list[str]()
    timers = Counter[str]()  # not yet joined, by set
    for event in events:
        if type(event) is ev.Submitted and event.kind != "stub":
            racing[ids.set_of(event.member)].append(event.member)
        elif type(event) is ev.Delayed:
            timers[ids.set_of(event.member)] += 1
        elif type(event) is ev.Joined and event.member and ids.is_delay(event.member):
            timers[event.set] -= 1
            if event.member not in failed:
                losers += racing.pop(event.set, ())
    return {member for member in losers if not timers[ids.set_of(member)]}


def _closing_periods(events: list[ev.Event]) -> defaultdict[str | None, list[tuple[int, int]]]:
    """Return the periods in which each join set was closing. The key None is for all sets."""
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


def _failure_kind(outcome: dict[str, dict[str, str]]) -> str | None:
    return outcome.get("execution_failed", {}).get("kind")
