"""The checker of scripts/chaos accepts what is right, and finds evidence that is falsified."""

import json

import pytest

from scripts.chaos_run import expected, plan
from scripts.chaos_run.checker import check
from scripts.chaos_run.evidence import Effect, Evidence, Payment, Permit, Record
from scripts.chaos_run.ledger import Ledger

STEP, NAP = "o:1-effect_1", "o:2-sleep_d1"
CHILD = f"job.{STEP}"


def event(at, kind, **fields):
    return {"at": at, "event": kind, **fields}


@pytest.fixture
def story():
    """A chain of one step. Its first worker was paused, and acted after the second had finished."""
    outcome, chain = {"ok": [7, 1]}, plan.API + "chain"
    parent = [
        event(10, "created", function=chain, params=[1, 5]),
        event(11, "drew", value=7),
        event(11, "submitted", member=STEP, params=[7, 0, 0]),
        event(31, "delayed", member=NAP, due=36),
        event(40, "finished", outcome=outcome),
    ]
    responses = [
        {"at": 30, "member": STEP, "outcome": {"ok": 1}},
        {"at": 36, "member": NAP, "outcome": {"ok": None}},
    ]
    child = [
        event(11, "created", function=plan.API + "effect", params=[7, 0, 0]),
        event(20, "abandoned"),
        event(30, "finished", outcome={"ok": 1}),
    ]
    answer = {"id": "job", "function": chain, "invocation": "1-0", "outcome": outcome}
    return Evidence(
        accepted={"1-0": {"id": "job", "function": chain, "params": "[1, 5]"}},
        effects=[Effect(CHILD, 2, 7, 1, 25), Effect(CHILD, 1, 7, 2, 50)],
        records={"job": Record("job", parent, responses), CHILD: Record(CHILD, child, [])},
        results=[dict(answer)],
        replies=[dict(answer)],
    )


def test_the_checker_allows_a_late_attempt_that_the_history_accounts_for(story):
    assert check(story) == []


def test_an_attempt_may_act_once_after_its_job_is_checked(story):
    late = story.effects.pop()
    ledger = Ledger()
    ledger.unseen.remember(story, now=60)
    repeat, unknown = story.effects[0], late._replace(attempt=3)
    for effect in repeat, late, unknown, late:
        ledger.note_effect(effect)
    left = ledger.take(["job"])
    assert left.effects == [repeat, unknown, late]
    assert [found.kind for found in check(left)] == ["uncaused"]


def parent(story):
    return story.records["job"]


def child(story):
    return story.records[CHILD]


def alter_effect(story, **fields):
    story.effects[0] = story.effects[0]._replace(**fields)


def take_stale_result(story):
    story.effects[:] = [Effect(CHILD, 1, 7, 1, 15), Effect(CHILD, 2, 7, 2, 25)]


CANCELLED = {"err": "execution-failed", "execution_failed": {"kind": "cancelled"}}


def add(story, name, events, outcome, id="other"):
    created = event(10, "created", function=plan.API + name, params=[0, 0, 0])
    story.records[id] = Record(id, [created, *events, event(200, "finished", outcome=outcome)], [])


def revive_cancelled(story):
    add(
        story, plan.REPAIRS[0], [event(20, "finished", outcome=CANCELLED), event(30, "retried")], {}
    )


def cut_refund_short(story):
    steps = [event(11, "submitted", member=member, params=[]) for member in ("a", "b")]
    add(story, "refund", steps, CANCELLED)
    add(story, "effect", [], CANCELLED, id="other.b")


def race_deadline(story, result, stored):
    add(story, "deadline", [event(11, "delayed", member="n:approval_d1", due=100)], {"ok": result})
    story.accepted[f"{stored}-0"] = {"action": "stub", "id": "other"}
    story.first_sent[f"{stored}-0"] = stored


def hold_permits(story, ids):
    """The ids `a`, `b` and `c` are on the second shard, and `d` is on the first."""
    for id in ids:
        add(story, "limited", [], {"ok": 1}, id=id)
        story.effects.append(Effect(id, 1, 0, 1, 100))


def exceed_limit_with_a_checked_job(story):
    hold_permits(story, "ab")
    story.earlier_permits.append(Permit(shard=1, value=0, start=50, end=150))


def test_each_shard_has_a_limit_of_its_own(story):
    hold_permits(story, "abd")
    assert "over limit" not in [found.kind for found in check(story)]


def add_python(story, name, params, outcome, steps=(), timer_at=None):
    """Adds a Python workflow. A step is its params and outcome, and ends at 50."""
    created = event(10, "created", function=plan.PYTHON_API + name, params=params)
    record = story.records["other"] = Record("other", [created], [])
    for member, (step_params, step_outcome) in zip("ab", steps, strict=False):
        record.events.append(event(10, "submitted", member=member, params=step_params))
        record.responses.append({"at": 50, "member": member, "outcome": step_outcome})
        step_created = event(10, "created", function="native.async_effect", params=step_params)
        step_events = [step_created, event(50, "finished", outcome=step_outcome)]
        story.records[f"other.{member}"] = Record(f"other.{member}", step_events, [])
    if timer_at is not None:
        record.events.append(event(10, "delayed", member="timer", due=timer_at))
        timer_outcome = {"ok": None} if timer_at < 200 else CANCELLED
        record.responses.append({"at": timer_at, "member": "timer", "outcome": timer_outcome})
        record.events.append(event(60, "settled", members=["timer" if timer_at < 50 else "a"]))
    record.events.append(event(200, "finished", outcome=outcome))
    return record


FIRST, SECOND = ({"value": 7}, {"ok": 1}), ({"value": 1}, {"ok": 2})
UNRELATED, STOPPED = ({"value": 9}, {"ok": 2}), ({"value": 1}, CANCELLED)


@pytest.mark.parametrize(
    ("name", "outcome", "steps", "timer_at", "is_right"),
    [
        ("sequence", {"ok": [7, 1, 2]}, [FIRST, SECOND], None, True),
        ("sequence", {"ok": [8, 1, 2]}, [FIRST, SECOND], None, False),  # a replay drew again
        ("sequence", {"ok": [7, 1, 2]}, [FIRST, UNRELATED], None, False),
        ("gathering", {"ok": [1, 2]}, [FIRST, SECOND], None, True),
        ("gathering", {"ok": [2, 1]}, [FIRST, SECOND], None, False),
        ("gathering", {"ok": [1]}, [FIRST], None, False),
        ("time_limit", {"ok": 1}, [FIRST], 999, True),
        ("time_limit", {"ok": None}, [STOPPED], 40, True),
        ("time_limit", {"ok": None}, [FIRST], 999, False),  # its timer never fired
        ("time_limit", {"ok": 1}, [FIRST], 40, False),  # its timer fired first
        ("booking", CANCELLED, [STOPPED], None, True),
        ("booking", CANCELLED, [FIRST, SECOND], 999, True),
        ("booking", CANCELLED, [FIRST], 999, False),  # it was not undone
        ("booking", CANCELLED, [FIRST, STOPPED], 999, False),
    ],
)
def test_the_rules_of_python_workflows(story, name, outcome, steps, timer_at, is_right):
    record = add_python(story, name, {"count": 2}, outcome, steps, timer_at)
    assert expected.is_right(record, story.records) == is_right


RACED = {"hold": 5, "limit": "PT1S"}


@pytest.mark.parametrize(
    ("name", "params", "value", "steps", "timer_at", "is_right"),
    [
        ("branches", {"width": 1}, [[1, 2]], [FIRST, SECOND], None, True),
        ("branches", {"width": 1}, [[1, 2]], [FIRST, UNRELATED], None, False),
        ("swarm", {"waves": 1, "width": 2}, 3, [({"value": 0}, {"ok": 1}), SECOND], None, True),
        ("swarm", {"waves": 1, "width": 2}, 4, [({"value": 0}, {"ok": 1}), SECOND], None, False),
        ("swarm", {"waves": 1, "width": 2}, 4, [SECOND, SECOND], None, False),
        ("repair", {}, [1, 2], [FIRST, SECOND], 999, True),
        ("repair", {}, [None, 2], [FIRST, SECOND], 40, True),
        ("repair", {}, [1, 2], [FIRST, SECOND], 40, False),  # the retry changed the winner
        ("cascade", {"steps": 2}, 2, [({"value": 0}, {"ok": 1}), SECOND], None, True),
        ("cascade", {"steps": 2}, 2, [({"value": 0}, {"ok": 1}), UNRELATED], None, False),
        ("cascade", {"steps": 2}, 1, [({"value": 0}, {"ok": 1})], None, False),
        ("guarded", RACED, RACED | {"receipt": 1}, [FIRST], 999, True),
        ("guarded", RACED, RACED, [STOPPED], 40, True),
        ("guarded", RACED, RACED, [FIRST], 999, False),  # its timer never fired
        ("guarded", RACED, RACED | {"receipt": 1}, [FIRST], 40, False),  # it was interrupted
    ],
)
def test_the_rules_of_the_other_apps(story, name, params, value, steps, timer_at, is_right):
    record = add_python(story, name, [params], {"ok": value}, steps, timer_at)
    assert expected.is_right(record, story.records) == is_right


def add_invoice(story, booked, statuses, receiver="other"):
    variables = {"order": "other"}
    steps = [({"value": booked}, {"ok": 9})] if booked else []
    outcome = {"ok": variables | ({"payment": booked, "receipt": 9} if booked else {})}
    record = add_python(story, "invoice", [variables], outcome, steps)
    if booked:
        record.responses.append(
            {"member": "paid", "outcome": {"ok": {"value": {"payment": booked}}}}
        )
        story.records["other.a"].events[0]["function"] = plan.API + "effect"
        story.effects.append(Effect("other.a", 1, booked, 9, 20))
    story.submitted.append("other")
    story.results.append({"id": "other", "outcome": outcome})
    for number, status in enumerate(statuses, 1):
        story.payments.append(Payment("other", number, status, receiver))


@pytest.mark.parametrize(
    ("booked", "statuses", "kinds"),
    [
        (2, [404, 200], []),
        (1, [None, 404], []),  # the reply to the first was lost
        (None, [503, 404], []),
        (None, [200], ["lost"]),
        (1, [200, 200], ["lost"]),  # one wait took two messages
        (1, [404], ["uncaused"]),
        (None, [500], ["wrong"]),
    ],
)
def test_the_checker_holds_a_process_to_what_its_senders_were_told(story, booked, statuses, kinds):
    add_invoice(story, booked, statuses)
    assert [found.kind for found in check(story)] == kinds


def test_the_checker_finds_a_payment_that_reached_another_run(story):
    add_invoice(story, 1, [200], receiver="job")
    assert [found.detail for found in check(story)] == ["its payment went to job"]


def test_the_checker_finds_a_process_that_ignored_its_message(story):
    add_invoice(story, None, [None])
    message = {"member": "paid", "outcome": {"ok": {"value": {"payment": 1}}}}
    story.records["other"].responses.append(message)
    assert [found.kind for found in check(story)] == ["wrong"]


def repeat_attempt(story, name, process):
    child(story).events[0]["function"] = plan.PYTHON_API + name
    story.effects.append(Effect(CHILD, 2, 7, 3, 26, process))


def test_the_checker_allows_an_async_attempt_to_start_again_in_another_process(story):
    repeat_attempt(story, "async_effect", process=1)
    assert check(story) == []


DOCTORINGS = [
    ("lost", "has 0 replies", lambda s: s.replies.clear()),
    ("lost", "published []", lambda s: s.results.clear()),
    ("lost", "has no history", lambda s: s.records.pop("job")),
    ("doubled", "has 2 replies", lambda s: s.replies.append(s.replies[0])),
    ("doubled", "published", lambda s: s.results.append(s.results[0])),
    ("doubled", "finished, finished", lambda s: child(s).events.append(child(s).events[-1])),
    ("doubled", "created, created", lambda s: child(s).events.insert(0, child(s).events[0])),
    ("doubled", "started 2 times", lambda s: parent(s).events.insert(2, parent(s).events[2])),
    ("doubled", "responded 2 times", lambda s: parent(s).responses.append(parent(s).responses[0])),
    ("wrong", "the reply is", lambda s: s.replies[0].update(outcome={"ok": []})),
    ("wrong", "published", lambda s: s.results[0].update(outcome={"ok": []})),
    ("wrong", "no finished root", lambda s: s.results[0].update(id="other")),
    ("wrong", "ran chain[1, 5]", lambda s: s.accepted["1-0"].update(params="[2, 5]")),
    ("wrong", "its cancel was answered", lambda s: s.accepted["1-0"].update(action="cancel")),
    ("wrong", "chain[1, 5] gave", lambda s: parent(s).events[1].update(value=8)),
    ("wrong", "did not end with", lambda s: parent(s).responses[0].update(outcome={"ok": 2})),
    ("wrong", "fired early", lambda s: parent(s).responses[1].update(at=35)),
    ("wrong", "never gave it", lambda s: s.effects.pop(0)),
    ("stuck", "its last event", lambda s: parent(s).events.pop()),
    ("stuck", "still holds work", lambda s: s.leftovers.append("leases")),
    ("ran again", "attempt 3 acted", lambda s: s.effects.append(Effect(CHILD, 3, 7, 3, 60))),
    ("ran again", "acted 2 times", lambda s: s.effects.append(Effect(CHILD, 2, 7, 3, 60))),
    ("ran again", "acted 2 times", lambda s: repeat_attempt(s, "async_effect", process=0)),
    ("ran again", "acted 2 times", lambda s: repeat_attempt(s, "blocking_effect", process=1)),
    ("unfenced", "result of attempt 1", take_stale_result),
    ("unfenced", "of attempt 1", lambda s: add(s, "quick", [event(20, "abandoned")], {"ok": 1})),
    ("wrong", "quick[0, 0, 0] gave", lambda s: add(s, "quick", [], {"ok": 1001})),
    ("uncaused", "before its cause", lambda s: alter_effect(s, at=19)),
    ("uncaused", "before its cause", lambda s: alter_effect(s, value=8)),
    ("uncaused", "has no history", lambda s: alter_effect(s, id="job.o:2-effect_1")),
    ("uncaused", "does not ask for it", lambda s: parent(s).events.pop(2)),
    ("uncaused", "before its parent's step", lambda s: parent(s).events[2].update(at=12)),
    ("uncaused", "joined", lambda s: parent(s).events.insert(3, event(29, "joined", member=STEP))),
    ("outlived", "was unfinished", lambda s: child(s).events[-1].update(at=41)),
    ("outlived", "was unfinished", lambda s: child(s).events.pop()),
    ("outlived", "no response from", lambda s: parent(s).responses.pop()),
    ("lost", "acknowledged by the client", lambda s: s.submitted.append("other")),
    ("revived", "ran again", lambda s: child(s).events.append(event(50, "retried"))),
    ("revived", "cancelled", revive_cancelled),
    ("cut short", "was a refund", cut_refund_short),
    ("out of order", "stored 1 ms before", lambda s: race_deadline(s, "timed out", 99)),
    ("out of order", "sent after", lambda s: race_deadline(s, "yes", 101)),
    ("out of order", "its answers were", lambda s: add(s, "payouts", [], {"ok": [1, 1, 2, 2]})),
    ("over limit", "3 ran at once", lambda s: hold_permits(s, "abc")),
    ("over limit", "3 ran at once", exceed_limit_with_a_checked_job),
    ("uncaused", "nothing asked for it", lambda s: s.accepted.clear()),
    ("doubled", "after it was checked", lambda s: s.accepted.clear()),
    ("crashed", "exited", lambda s: s.complaints.append("worker-1 exited by itself")),
]


@pytest.mark.parametrize(("kind", "detail", "doctor"), DOCTORINGS)
def test_the_checker_finds_what_was_doctored(story, kind, detail, doctor):
    doctor(story)
    found = check(story)
    assert any(one.kind == kind and detail in one.detail for one in found), found


def add_run(story, number, seen, given, outcome):
    params = {"patience_ms": 5, "seen": seen}
    created = event(10, "created", function=plan.PYTHON_API + plan.ACTOR, params=params, run=number)
    responses = [
        {"member": f"receive-{n}", "outcome": {"ok": {"value": {"number": n, "then": "wait"}}}}
        for n in given
    ]
    id = "actor" if number == 3 else f"actor.g:run-{number}"
    story.records[id] = Record(id, [created, event(20, "finished", outcome=outcome)], responses)
    if outcome["ok"] is not None:
        story.results.append({"id": "actor", "outcome": outcome})


def add_actor(story, first=(0, 6), second=(1,), third=(2,), rejected=(3,)):
    """Its first run continues, its second ends, and its third leaves a message unread.

    The second sender's 6 overtakes the first's 1, and 4 is refused as the run has ended.
    """
    add_run(story, 1, [], first, {"ok": None})
    add_run(story, 2, [*first], second, {"ok": [*first, *second]})
    add_run(story, 3, [], third, {"ok": [*third]})

    def send(number):
        return {"action": "send", "id": "actor", "value": json.dumps({"number": number})}

    for number in 0, 1, 2, 3, 4, 6:
        story.accepted[f"2-{number}"] = send(number)
        outcome = {"rejected": {"code": "conflict"}} if number == 4 else {"ok": None}
        story.replies.append({"id": "actor", "invocation": f"2-{number}", "outcome": outcome})
    story.rejected = [*map(send, rejected), send(4) | {"key": "4"}]


def test_the_checker_follows_messages_across_the_runs_of_an_actor(story):
    add_actor(story)
    assert check(story) == []


@pytest.mark.parametrize(
    ("kind", "detail", "doctored"),
    [
        ("lost", "message 1 was neither", {"second": ()}),
        ("lost", "message 3 was neither", {"rejected": ()}),
        ("doubled", "message 1 arrived 2 times", {"third": (1, 2)}),
        ("doubled", "message 2 arrived 2 times", {"rejected": (2, 3)}),
        ("uncaused", "message 4 was never acknowledged", {"third": (2, 4)}),
        ("out of order", "as [0, 2, 1]", {"second": (2,), "third": (1,)}),
    ],
)
def test_the_checker_finds_a_doctored_message(story, kind, detail, doctored):
    add_actor(story, **doctored)
    [found] = check(story)
    assert found.kind == kind and detail in found.detail


@pytest.mark.parametrize("run", ["actor.g:run-1", "actor"])
def test_the_checker_finds_a_message_that_the_history_does_not_have(story, run):
    add_actor(story)
    story.records[run].responses.pop()
    assert [(found.kind, found.subject) for found in check(story)] == [("wrong", run)]
