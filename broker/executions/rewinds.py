"""Reads a history that manual retries have rewound. retry_plan.py decides what they undo.

A retry deletes nothing. `Rewound` undoes the events after a position, and each `Reopened` undoes
one response of its member, which is a child or a delay.
"""

from collections import Counter
from collections.abc import Sequence

from journal.model import events as ev
from journal.model.history import History


def effective_history(history: History) -> History:
    """Return a history as replay sees it, with `Undone` in place of each rewound event."""
    rewind_indexes = [n for n, event in enumerate(history.events) if type(event) is ev.Rewound]
    if not rewind_indexes:
        return history
    events = list(history.events)
    undone = ev.Undone()
    reopenings = (
        event for event in events[: pending_retry_index(history)] if type(event) is ev.Reopened
    )
    undone_responses = Counter(event.member for event in reopenings)
    for rewind_index in rewind_indexes:
        rewound = history.events[rewind_index]
        assert isinstance(rewound, ev.Rewound)
        events[rewound.to : rewind_index + 1] = [undone] * (rewind_index + 1 - rewound.to)
    # Drop earlier lifecycle events, so that the workflow starts clean on the newest code.
    events[1 : rewind_indexes[-1]] = [
        undone if isinstance(event, ev.LifecycleEvent) else event
        for event in events[1 : rewind_indexes[-1]]
    ]
    for index, event in enumerate(history.events):
        # The seed outlasts every retry, and the latest retry says which children are deferred.
        if type(event) is ev.Seeded or index == rewind_indexes[-1]:
            events[index] = event
    responses = []
    for response in history.responses:
        undone_responses[response.member] -= 1
        if undone_responses[response.member] < 0:
            responses.append(response)
    return History(events, responses, history.size)


def deferred(events: Sequence[ev.Event]) -> set[str]:
    """Return the children that the latest retry deferred and that are not yet reopened."""
    members: set[str] = set()
    for event in events:
        if type(event) is ev.Rewound:
            members = set(event.deferred)
        elif type(event) is ev.Reopened:
            members.discard(event.member)
    return members


def pending_retry_index(history: History) -> int | None:
    """Return the position of a `Retried` event that no worker has acted on yet, if any."""
    for index in range(len(history.events) - 1, 0, -1):
        if type(event := history.events[index]) is ev.Retried:
            return index
        if type(event) is ev.Rewound or not isinstance(event, ev.LifecycleEvent):
            break
    return None
