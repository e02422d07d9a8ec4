"""Tags, priority and debounce in a Python app."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

import stele
from stele.testing import Engine

app = stele.App("press")


@dataclass
class Edit:
    pass


@app.activity
def render(text: str) -> str:
    stele.set_tags(rendered=text)
    return text


@app.workflow(messages=[Edit])
async def publish(text: str, rounds: int) -> str:
    stele.set_tags({"round-left": rounds}, rendered="not yet")
    await render.options(priority=-3)(text)
    await stele.receive(Edit, timeout=timedelta(days=1))
    if rounds:
        stele.continue_as_new(text, rounds - 1)
    stele.set_tags(stage="done")
    return text


@app.workflow
async def type_letters(letters: str) -> list[str]:
    debounced = render.options(debounce_key="doc", debounce_ms=1000, tags={"by": "typist"})
    return [(await debounced.astart(letter)).id for letter in letters]


@app.workflow
async def overtag() -> None:
    stele.set_tags({f"t{number}": number for number in range(16)})
    stele.set_tags(t0="replaced", extra="refused")
    with pytest.raises(ValueError, match='"note" in tags must be a string'):
        stele.set_tags(note=None)
    with pytest.raises(TypeError, match="takes no tags"):
        await render.options(tags={"a": "b"})("text")


@pytest.fixture(scope="module")
def engine():
    with Engine(app) as engine:
        yield engine


def test_tags_come_from_the_start_the_workflow_and_its_steps_and_outlast_a_run(engine):
    run = publish.options(id="p", tags={"customer": 42}, priority=2).start("hello", 1)
    expected = {"customer": "42", "round-left": "1", "rendered": "hello"}
    assert run.status()["tags"] == expected
    assert render.get("p.o:1-render_1").status()["priority"] == -3
    engine.advance(days=3)
    assert run.result() == "hello"
    assert run.status()["tags"] == expected | {"round-left": "0", "stage": "done"}
    assert run.status()["priority"] == 2

    again = publish.options(id="p", tags={"customer": 43}, priority=0)
    status = again.start_or_send(Edit(), "hi", 0).status()
    assert (status["tags"]["customer"], "priority" in status) == ("43", False)


def test_a_workflow_starts_debounced_executions(engine):
    runs = [render.get(id) for id in engine.run(type_letters, "abc").result()]
    engine.advance(seconds=1)
    assert [run.result() for run in runs] == ["c", "c", "c"]
    assert {run.status()["id"] for run in runs} == {runs[0].id}
    assert runs[2].status()["tags"] == {"by": "typist", "rendered": "c"}


def test_a_tag_past_the_limit_is_named_in_the_log(engine):
    run = engine.run(overtag.options(id="many", priority=1))
    assert run.result() is None
    status = overtag.get("many").status()
    assert (len(status["tags"]), status["tags"]["t0"], status["priority"]) == (16, "replaced", 1)
    assert "may have only 16: extra" in run.logs[0]
