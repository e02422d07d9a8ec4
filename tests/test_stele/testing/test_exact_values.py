"""`stele.testing` keeps times and values exact, and counts an answer once."""

from datetime import timedelta

import pytest

from stele.testing import BadMock, Rejected
from stele_core.exact_json import Unencodable
from tests.support.apps import API, ASK, START, TWO_APPROVALS, activity, workflow

ECHO = activity("echo", "(x) => x", "x: json")


def test_the_test_clock_keeps_fractions_and_fires_each_timer_on_time(start):
    code = "(milliseconds) => { obelisk.sleep({ milliseconds }); return Date.now() }"
    engine = start(workflow("nap", code, "ms: u32"))
    runs = [engine.run("nap", ms) for ms in (1, 2, 3)]
    for _ in range(4):
        engine.advance(milliseconds=0.25)
    assert engine.now == START + timedelta(milliseconds=1)
    engine.advance(seconds=0.5)
    assert [run.result() - START.timestamp() * 1000 for run in runs] == [1, 2, 3]
    with pytest.raises(ValueError, match="past the year 9999"):
        engine.advance(days=10**7)


def test_a_tests_values_are_exact_or_refused_by_name(start):
    engine = start(ECHO)
    engine.mock("echo", lambda x: x)
    value = [2**64 + 1, 0.1, -0.0, 5e-324]
    assert repr(engine.run("echo", value).result()) == repr(value)
    with pytest.raises(Unencodable, match=r"arguments\[0\].rate is nan"):
        engine.run("echo", {"rate": float("nan")})
    engine.mock("echo", lambda _: [float("inf")])
    with pytest.raises(BadMock, match=rf"{API}.echo .* result\[0\] is inf"):
        engine.run("echo", 1)


def test_a_tests_answer_with_a_key_counts_once(start):
    run = start(ASK, TWO_APPROVALS).run("flow")
    for _ in range(2):
        run.stub("approval", 1, key="first")
    with pytest.raises(Rejected, match="different answer with this key"):
        run.stub("approval", 2, key="first")
    assert run.state == "waiting"
    run.stub("approval", 1, key="second")
    assert run.result() == [1, 1]
