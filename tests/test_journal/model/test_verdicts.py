"""Lua's answers are checked against the types that the transitions declare."""

from importlib.resources import files
from typing import Literal

import msgspec
import pytest

from journal.errors import TransitionFailed
from journal.model import transitions
from journal.model.transitions import FireTick, Heartbeat, PollLease, TickFired, Transition
from journal.model.verdicts import decode_verdict, verdict_type
from journal.redis.migration import Migrate


def test_every_lua_transition_has_a_class_with_a_verdict_that_can_be_decoded():
    exported = [getattr(transitions, name) for name in transitions.__all__]
    classes = [value for value in exported if Transition in getattr(value, "__mro__", ())[1:]]
    by_file = {f"{cls.__struct_config__.tag}.lua": cls for cls in [*classes, Migrate]}
    assert set(by_file) == {file.name for file in (files("journal") / "lua/transitions").iterdir()}
    for cls in by_file.values():
        msgspec.json.Decoder(verdict_type(cls))


def test_a_table_becomes_a_struct():
    step = FireTick("job", 0, 0)
    assert decode_verdict(step, {}) == TickFired(None)
    assert decode_verdict(step, {"next": 2.5e14}) == TickFired(250_000_000_000_000)
    with pytest.raises(msgspec.ValidationError):
        decode_verdict(step, {"next": "soon"})


def test_stored_json_keeps_its_large_numbers():
    answer = {"json": '[{"member":"g:1_1","outcome":{"ok":18446744073709551617}}]'}
    [response] = decode_verdict(PollLease(id="run", token="token"), answer)
    assert bytes(response.outcome) == b'{"ok":18446744073709551617}'


async def test_an_undeclared_word_fails_only_its_own_step(engine):
    class Misdeclared(Transition[Literal["done"]], tag="heartbeat"):
        pass

    wrong = engine.journal.first.send(Misdeclared())
    right = engine.journal.first.send(Heartbeat())
    with pytest.raises(TransitionFailed, match="reported"):
        await wrong
    assert await right == "reported"
