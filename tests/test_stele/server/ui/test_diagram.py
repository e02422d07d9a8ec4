"""The diagram on a run's page, and its user tasks."""

import asyncio
import html
import re

from stele.server.ui.labels import text_width, wrap
from tests.support.engine import until
from tests.test_broker.deploy.bpmn.diagrams import document, flows
from tests.test_stele.server.ui.support import MARKUP

REVIEW = document(
    f"""<startEvent id="start"/><userTask id="review.1" name="{html.escape(MARKUP)}"/>
    <exclusiveGateway id="decide"/><endEvent id="end"/>{flows("start", "review.1", "decide")}
    <sequenceFlow id="yes" sourceRef="decide" targetRef="end"><conditionExpression>= approved</conditionExpression></sequenceFlow>"""
)


def marked(page, status):
    drawn = re.findall(r'<g class="([^"]*)" data-element="([^"]*)"', page.html)
    return {id for classes, id in drawn if status in classes.split()}


async def shown(visitor, status, id):
    async def probe():
        page = await visitor.run()
        return id in marked(page, status) and page

    return await until(probe)


async def open_review(engine, visitor):
    path = engine.folder / "review.bpmn"
    path.write_text(REVIEW)
    await engine.deploy_folder(path)
    await engine.worker()
    await engine.client.submit("process:order", {}, id="run")
    await until(lambda: engine.read.execution("run"))
    await visitor.told("an external worker to fetch it")
    return await shown(visitor, "active", "review.1")


async def test_a_user_task_is_completed_once_and_the_diagram_follows(engine, visitor):
    page = await open_review(engine, visitor)
    assert (marked(page, "completed"), marked(page, "taken")) == ({"start"}, {"start-review.1"})
    assert "<img/" not in page.html
    assert MARKUP in page.part("user-tasks")

    refused = await visitor.press(page, "Complete", variables="[1]")
    assert (refused.status, "must be a JSON object" in refused.text) == (400, True)
    posts = [visitor.post(page.action("Complete"), variables='{"approved": true}') for _ in "ab"]
    assert sorted(answer.status for answer in await asyncio.gather(*posts)) == [303, 409]

    page = await shown(visitor, "completed", "end")
    assert marked(page, "taken") == {"start-review.1", "review.1-decide", "yes"}
    assert (marked(page, "active"), page.part("user-tasks")) == (set(), "")


async def test_a_run_keeps_its_diagram_and_shows_where_it_failed(engine, visitor):
    page = await open_review(engine, visitor)
    (engine.folder / "review.bpmn").write_text(REVIEW.replace("decide", "choose"))
    await engine.deploy_folder(engine.folder / "review.bpmn")
    await visitor.press(page, "Complete", variables="")
    page = await shown(visitor, "failed", "decide")
    assert "It failed at decide" in page.part("diagram")
    assert marked(page, "active") == set()


def test_labels_wrap_between_words_and_then_anywhere():
    assert wrap("Check the remaining\r\nallowance", 90, 4) == [
        "Check the",
        "remaining",
        "allowance",
    ]
    assert wrap("send_reminder_email", 100, 4) == ["send_reminder_", "email"]
    lines = wrap("注文" * 50, 90, 3)
    assert (len(lines), lines[-1][-1]) == (3, "…")
    assert max(map(text_width, lines)) <= 90
