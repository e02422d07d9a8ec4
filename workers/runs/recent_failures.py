"""Counts a workflow's timeouts and worker crashes since it last took a step."""

from typing import Literal

from journal.model import events as ev

# "died" is the crash of its worker. With "died alone", no other suspect was running there.
# With "died in a group", it was one of several suspects that shared a turn.
Failure = Literal["timed out", "died", "died in a group", "died alone"]

MAX_TIMEOUTS = 3
# A worker that is killed or cut off during a turn looks just like one that the workflow crashed.
# In a fleet that is losing workers all the time, that can hit one workflow three times by chance.
MAX_DEATHS_ALONE = 5


def recent_failures(events: list[ev.Event]) -> list[Failure]:
    """Returns what has gone wrong since the workflow last took a step or was cleared."""
    failures: list[Failure] = []
    turn = None
    for event in events[_last_progress(events) + 1 :]:
        if isinstance(event, ev.AttemptFailed):
            failures.append("timed out")
        elif isinstance(event, ev.Isolated):
            turn = event
        elif isinstance(event, ev.Abandoned):
            failures.append(_death(event, turn))
            turn = None
    return failures


def count_deaths(failures: list[Failure]) -> int:
    return len(failures) - failures.count("timed out")


def has_died_in_isolation(failures: list[Failure]) -> bool:
    return "died in a group" in failures or "died alone" in failures


def _last_progress(events: list[ev.Event]) -> int:
    """Returns the index of the last event that shows the code to have run without harm."""
    for index in range(len(events) - 1, 0, -1):
        if isinstance(events[index], ev.CommandEvent | ev.Cleared):
            return index
    return 0


def _death(abandoned: ev.Abandoned, turn: ev.Isolated | None) -> Failure:
    # A turn may have been handed back, as in a shutdown. A later lease is not part of it.
    if turn is None or turn.lease != abandoned.lease:
        return "died"
    return "died in a group" if turn.in_group else "died alone"
