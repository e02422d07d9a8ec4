"""Counts a workflow's timeouts and worker crashes since it last took a step."""

from typing import Literal

from journal.model import events as ev

# "died" is the crash of its worker. With "died alone", no other suspect was running there.
Failure = Literal["timed out", "died", "died alone"]

MAX_FAILURES = 3  # of "timed out", or of "died alone", after which the workflow fails


def recent_failures(events: list[ev.Event]) -> list[Failure]:
    """Returns what has gone wrong since the workflow last took a step, newest first."""
    failures: list[Failure] = []
    for index in range(len(events) - 1, 0, -1):
        event = events[index]
        if isinstance(event, ev.AttemptFailed):
            failures.append("timed out")
        elif isinstance(event, ev.Abandoned):
            failures.append("died alone" if isinstance(events[index - 1], ev.Isolated) else "died")
        elif not isinstance(event, ev.LifecycleEvent):
            break
    return failures


def count_deaths(failures: list[Failure]) -> int:
    return len(failures) - failures.count("timed out")
