"""Which deaths of its workers are held against a workflow."""

import pytest
from msgspec import Raw

from journal.model import events as ev
from workers.runs.recent_failures import recent_failures

CREATED = ev.Created("flow", "1", Raw(b"[]"))
TIMED_OUT = ev.AttemptFailed(1, Raw(b"{}"), 0)


def turn(lease, in_group=False):
    return ev.Isolated(in_group, lease)


@pytest.mark.parametrize(
    ("events", "failures"),
    [
        ([ev.Abandoned("a"), TIMED_OUT], ["died", "timed out"]),
        ([turn("a"), ev.Abandoned("a"), ev.Abandoned("b")], ["died alone", "died"]),
        ([turn("a", in_group=True), ev.Abandoned("a")], ["died in a group"]),
        ([turn("a"), ev.DropsLogged(), ev.Abandoned("a")], ["died alone"]),
        ([turn("a"), ev.Abandoned("b")], ["died"]),  # the turn was handed back
        ([turn("a"), ev.Abandoned("a"), turn("b"), ev.Cleared(), ev.Abandoned("b")], ["died"]),
        ([turn("a"), ev.Abandoned("a"), turn("b"), ev.Opened("g:1")], []),
        ([ev.Isolated(), ev.Abandoned(), ev.Abandoned()], ["died alone", "died"]),  # format 2
    ],
)
def test_a_death_is_held_against_it_only_in_a_turn_and_until_it_makes_progress(events, failures):
    assert recent_failures([CREATED, *events]) == failures
