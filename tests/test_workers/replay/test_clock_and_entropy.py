"""What the replay machine gives a guest at no cost in events, and the times that it refuses."""

import itertools
import json

import msgspec
import pytest
from msgspec import Raw

from broker.executions import rewinds
from journal.model import events as ev
from journal.model.history import History
from journal.model.transitions import NewExecution
from stele_core.durations import LATEST
from tests.support.apps import ASK, workflow
from tests.support.engine import KEYS
from workers.replay import commands as do
from workers.replay.entropy import Entropy
from workers.replay.errors import CatchableError
from workers.replay.machine import Replay

CREATED = ev.Created("flow", "v", Raw(b"[]"), seed="secret")
OLD = ev.Created("flow", "v", Raw(b"[]"))


class World:
    def __init__(self, *times):
        self.now = itertools.chain(times, itertools.repeat(times[-1])).__next__

    def root(self, id, function, params, start_at):
        return NewExecution(id, function, "v", "activity", "null", "")


def stored(replay, at=0):
    """The events that a replay has written, as they come back from Redis."""
    events = [msgspec.structs.replace(event, at=at) for event, _ in replay.cursor.output if event]
    return msgspec.json.decode(msgspec.json.encode(events), type=list[ev.Event])


def finish(asking):
    with pytest.raises(StopIteration) as stop:
        next(asking)
    return stop.value.value


def readings(replay, before):
    """Open three sets, and read the clock twice before each of those in `before`."""
    times = []
    for n in range(3):
        if n in before:
            times += [replay.clock(), replay.clock()]
        replay.ask(do.Open(None))
    return times


def test_the_clock_costs_no_event_never_goes_back_and_replays():
    live = Replay("run", [CREATED], [], World(1000, 900, 2000))
    times = readings(live, before={0, 1, 2})
    assert times == [1000, 1000, 1000, 1000, 2000, 2000]
    assert len(stored(live)) == 3
    assert readings(Replay("run", [CREATED, *stored(live)], [], None), before={0, 1, 2}) == times


def test_new_code_may_read_the_clock_where_the_old_did_not():
    live = Replay("run", [CREATED], [], World(1000))
    readings(live, before={1})
    assert [event.clock for event in stored(live)] == [0, 1000, 0]
    trial = Replay("run", [CREATED, *stored(live, at=1005)], [], None)
    assert readings(trial, before={0, 1, 2}) == [1000] * 4 + [1005] * 2


def test_the_clock_is_never_before_a_timer_that_has_fired():
    fired = ev.MemberResponse("o:1-sleep_d1", Raw(b'{"ok":null}'))
    replay = Replay("run", [CREATED], [fired], World(1000, 1497))
    finish(replay.ask(do.Sleep(ev.When(after=500), None)))
    assert replay.clock() == 1500


def test_entropy_depends_on_the_seed_alone():
    whole, pieces = Entropy("secret"), Entropy("secret")
    data = whole.read(200)
    assert b"".join(pieces.read(count) for count in (1, 0, 70, 129)) == data
    assert data[:8].hex() == "9f3ca247d43edd41"  # runs in flight depend on these bytes
    assert Replay("run", [CREATED], [], None).entropy(200) == data
    assert Entropy("other").read(200) != data


def test_format_2_ends_at_the_seed_even_after_a_retry_has_taken_that_part_back():
    events = [OLD, ev.Opened("g:1"), ev.Seeded("secret"), ev.Opened("g:2")]
    events += [ev.Finished(Raw(b'{"err":null}')), ev.Retried(), ev.Rewound(2), ev.Opened("g:2")]
    for history in (
        events[:2],
        events[:4],
        rewinds.effective_history(History(events, [], 0)).events,
    ):
        replay = Replay("run", history, [], None)
        assert replay.replaying_format_2
        replay.ask(do.Open(None))
        assert not replay.replaying_format_2
    assert replay.entropy(16) == Entropy("secret").read(16)
    assert not Replay("run", [CREATED, ev.Opened("g:1")], [], None).replaying_format_2


async def test_a_run_with_no_seed_is_given_one_once(engine):
    await engine.start(ASK, workflow("flow", "() => [api.ask(), api.ask()]"))
    await engine.submit("flow")
    await engine.evicted()
    created = json.loads(await engine.redis.lindex(KEYS.history + "run", 0))
    del created["seed"]
    await engine.redis.lset(KEYS.history + "run", 0, json.dumps(created))
    await engine.answer("run.o:1-ask_1", {"ok": 1})
    await engine.reach("run.o:2-ask_1", state="waiting")
    await engine.evicted()
    await engine.answer("run.o:2-ask_1", {"ok": 2})
    assert await engine.outcome() == {"ok": [1, 2]}
    kinds = [ev.name_of(event) for event in (await engine.read.history("run")).events]
    assert kinds == ["created", "submitted", "seeded", "submitted", "finished"]


@pytest.mark.parametrize("when", [ev.When(after=LATEST), ev.When(at=2**64), ev.When(at=-1)])
@pytest.mark.parametrize("kind", ["sleep", "delay", "schedule"])
def test_a_time_that_cannot_be_kept_is_refused_and_the_refusal_replays(kind, when):
    command = {
        "sleep": do.Sleep(when, None),
        "delay": do.Delay("g:1", when),
        "schedule": do.Schedule("other", "f", Raw(b"[]"), when),
    }[kind]

    def refusal(replay):
        replay.ask(do.Open(None))
        with pytest.raises(CatchableError, match=r"year 9999|before 1970") as refused:
            next(replay.ask(command))
        return str(refused.value)

    live = Replay("run", [CREATED], [], World(1000))
    assert refusal(live) == refusal(Replay("run", [CREATED, *stored(live)], [], None))
    assert [effect for _, effect in live.cursor.output] == [None, None]


def test_a_timer_that_format_2_clamped_replays_as_it_was_recorded():
    when = ev.When(after=2**60)
    replay = Replay("run", [OLD, ev.Opened("g:1"), ev.Delayed("g:1_d1", when, LATEST)], [], None)
    replay.ask(do.Open(None))
    assert replay.ask(do.Delay("g:1", when)) == "Delay_run.g:1_1"
