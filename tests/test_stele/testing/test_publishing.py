"""State and streams under `Engine`, and through an app's own runs."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

import stele
from stele.testing import Engine, Unfinished

app = stele.App("imports")


@dataclass
class Progress:
    total: Decimal


@app.activity
def load(amount: Decimal) -> None:
    stele.emit(amount)
    stele.set_state(Progress(amount))


@app.workflow
async def load_twice() -> None:
    await load(Decimal("0.10"))
    await asyncio.sleep(3600)
    await load(Decimal("0.20"))


def test_a_test_sees_what_a_run_has_published():
    with Engine(app) as engine:
        run = engine.run(load_twice)
        assert run.published_state == {"total": "0.10"}
        assert [item.value for item in run.stream] == ["0.10"]

        started = load_twice.start()
        assert started.state(type=Progress) == Progress(Decimal("0.10"))
        stream = started.stream()
        first = next(stream)
        with pytest.raises(Unfinished, match="has emitted nothing more"):
            next(stream)
        assert "/stream?signature=" in started.stream_url(expires=60)

        engine.advance(hours=1)
        assert [item.value for item in run.stream] == ["0.10", "0.20"]
        assert [item.value for item in started.stream(after=first.cursor)] == ["0.20"]


def test_publishing_is_refused_by_name_where_it_cannot_work():
    with pytest.raises(RuntimeError, match=r"stele.emit\(...\) works only in an activity"):
        stele.emit(1)
    with pytest.raises(stele.ValueMismatch, match=r"The state.ratio is nan"):
        stele.set_state({"ratio": float("nan")})


def test_a_run_that_no_dispatcher_has_taken_has_no_state(url, monkeypatch):
    monkeypatch.setenv("STELE_REDIS_URL", url)
    producer = stele.App("early")

    @producer.activity
    def wait() -> None: ...

    assert wait.start().state() is None
    producer.connection.close()
