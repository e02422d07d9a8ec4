"""What a deploy of diagrams does to the catalog."""

from datetime import UTC, datetime

import pytest

import stele
from broker.deploy import publish
from broker.deploy.manifest.tables import DeployError
from stele.testing import Engine
from tests.support.apps import API, activity, entry
from tests.support.python_apps import serve, write_python_app
from tests.test_broker.deploy.bpmn.diagrams import around, extended

SHIP = '<serviceTask id="work" camunda:type="external" camunda:topic="ship"/>'
PAID = '<message id="m" name="paid"/><signal id="s" name="sale"/>'
ON_PAID = '<startEvent id="start"><messageEventDefinition messageRef="m"/></startEvent>'


async def deploy(engine, name, text):
    path = engine.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return await engine.deploy_folder(path)


async def undeploy(engine, app):
    return await publish.undeploy(app, engine.journal, engine.registry)


async def test_a_file_replaces_only_its_own_processes_and_a_folder_all(engine):
    await engine.deploy(activity("f", "export default () => 1"), app="my shop")
    await deploy(engine, "my shop/a.bpmn", around(SHIP, "a"))
    await deploy(engine, "my shop/b.bpmn", around(SHIP, "b"))
    built = await deploy(engine, "my shop/a.bpmn", around(SHIP, "c"))
    assert built.removed == ["process:a"]
    assert (await engine.deploy_folder(engine.folder / "my shop/deployment.toml")).unchanged
    assert (await engine.deploy_folder(engine.folder / "my shop")).unchanged
    (engine.folder / "my shop/b.bpmn").unlink()
    await engine.deploy_folder(engine.folder / "my shop")
    assert set(engine.registry.catalog.functions) == {f"{API}.f", "process:c", "topic:ship"}


async def test_a_topic_lasts_while_any_process_uses_it_and_a_manifest_may_declare_it(engine):
    await deploy(engine, "one/a.bpmn", around(SHIP, "a"))
    await deploy(engine, "two/b.bpmn", around(SHIP, "b"))
    assert await undeploy(engine, "one") == ["process:a"]
    await engine.deploy(entry("external_task", topic="ship", max_retries=4))
    assert engine.registry.catalog.functions["topic:ship"].max_retries == 4
    assert await undeploy(engine, "app") == []
    assert set(await undeploy(engine, "two")) == {"process:b", "topic:ship"}


async def test_camunda_8_counts_the_first_attempt_among_its_retries(engine):
    task = extended("serviceTask", '<zeebe:taskDefinition type="ship" retries="3"/>')
    await deploy(engine, "one/a.bpmn", around(task))
    assert engine.registry.catalog.functions["topic:ship"].max_retries == 2


async def test_starts_become_schedules_and_are_found_by_name(engine):
    starts = f"""{ON_PAID}
        <startEvent id="sold"><signalEventDefinition signalRef="s"/></startEvent>
        <startEvent id="daily"><timerEventDefinition><timeCycle>0 0 9 * * MON</timeCycle></timerEventDefinition></startEvent>"""
    await deploy(engine, "one/a.bpmn", around(SHIP, "a", PAID, starts))
    catalog = engine.registry.catalog
    process = catalog.functions["process:a"]
    assert catalog.process_starts == {
        ("message", "paid"): [(process, "start")],
        ("signal", "sale"): [(process, "sold")],
    }
    assert catalog.schedules["a.daily"].params == '{"__start__":"daily"}'
    with pytest.raises(DeployError, match='"paid" already starts process:a'):
        await deploy(engine, "two/b.bpmn", around(SHIP, "b", PAID, ON_PAID))
    await undeploy(engine, "one")
    assert engine.registry.catalog.schedules == {}


async def test_a_manifest_and_a_diagram_beside_it_may_name_each_other(engine):
    await engine.deploy(
        activity("f", "export default () => 1"),
        entry("cron", name="nightly", ffqn="process:order", schedule="@daily"),
        files={"order.bpmn": around(SHIP.replace("ship", f"{API}.f"))},
    )
    assert set(engine.registry.catalog.functions) == {f"{API}.f", "process:order"}
    assert engine.registry.catalog.schedules["nightly"].function == "process:order"


async def test_the_problems_of_all_files_come_in_one_run(engine):
    script = '<scriptTask id="work" scriptFormat="JavaScript"><script>%s</script></scriptTask>'
    await deploy(engine, "other/taken.bpmn", around(script % "while (true) {}", "taken"))
    files = {
        "a.bpmn": around(script % "1 +", "a"),
        "b.bpmn": around(SHIP.replace("ship", "shop:no/such.function"), "b"),
        "c.bpmn": around(SHIP.replace("ship", "two words"), "b"),
        "d.bpmn": around(SHIP, "taken"),
        "e.bpmn": "<html/>",
    }
    with pytest.raises(DeployError) as refusal:
        await engine.deploy(activity("f", "export default () => 1"), files=files)
    expected = "SyntaxError", "No function", "Its topic is", "not BPMN", "same id", 'app "other"'
    for words, problem in zip(expected, refusal.value.problems, strict=True):
        assert words in problem


async def test_a_file_with_nothing_to_run_is_refused(engine):
    text = around(SHIP).replace("<process ", '<process isExecutable="false" ')
    with pytest.raises(DeployError, match="has no executable process"):
        await deploy(engine, "one/a.bpmn", text)


def test_a_test_engine_runs_a_lone_file_by_its_short_name(tmp_path):
    script = '<zeebe:script expression="= price * 2" resultVariable="total"/>'
    (tmp_path / "order.bpmn").write_text(around(extended("scriptTask", script)))
    with Engine(tmp_path / "order.bpmn") as engine:
        assert engine.run("order", {"price": 2}).result() == {"price": 2, "total": 4}


shop = stele.App("shop")


@shop.activity
def double(price: int) -> int:
    return 2 * price


@shop.workflow
async def checkout(price: int) -> int:
    variables = await stele.call("process:order", {"price": price})
    return variables["result"]


async def test_a_topic_that_may_be_an_unpublished_python_function_is_reported(engine):
    diagram = around(SHIP.replace("ship", "shop.refund"))
    built = await deploy(engine, "one/a.bpmn", diagram)
    assert "start its worker and deploy again" in built.warnings[0]
    await serve(engine, "@app.activity\ndef charge() -> None: ...")
    with pytest.raises(DeployError, match='app "shop" has no function'):
        await deploy(engine, "one/a.bpmn", diagram)
    await engine.deploy(entry("external_task", topic="shop.refund"))
    assert (await deploy(engine, "one/a.bpmn", diagram)).warnings == []


def test_a_workflow_calls_a_process_that_calls_a_python_function(tmp_path):
    (tmp_path / "order.bpmn").write_text(around(SHIP.replace("ship", "shop.double")))
    with Engine(shop, tmp_path) as engine:
        assert engine.run(checkout, 4).result() == 8


def test_each_tick_of_a_cron_start_begins_a_run_at_that_event(tmp_path):
    starts = """<startEvent id="plain"/>
        <startEvent id="start"><timerEventDefinition><timeCycle>0 0 9 * * *</timeCycle></timerEventDefinition></startEvent>"""
    (tmp_path / "order.bpmn").write_text(around(SHIP, start=starts))
    with Engine(tmp_path, now=datetime(2030, 1, 1, tzinfo=UTC)) as engine:
        engine.advance(days=2)
        states = [run.published_state for run in engine.runs("process:order")]
    assert [(state["active"], state["variables"]) for state in states] == [({"work": 1}, {})] * 2


async def test_a_process_calls_the_newest_version_of_a_python_function(engine):
    code = "@app.activity\ndef price() -> int: return %d"
    old = await serve(engine, code % 1)
    await deploy(engine, "one/a.bpmn", around(SHIP.replace("ship", "shop.price")))
    await old.stop()
    await serve(engine, code % 2)
    assert await engine.handle("process:order", {}) == {"ok": {"result": 2}}


def test_a_worker_publishes_its_app_before_it_deploys_a_diagram(shell):
    write_python_app(shell.folder, "@app.activity\ndef price() -> int: return 3")
    (shell.folder / "order.bpmn").write_text(around(SHIP.replace("ship", "shop.price")))
    shell.worker("--app", "jobs:app", "--deploy", "order.bpmn")
    assert "topic:shop.price" not in shell.stele("functions").stdout
