"""Deploying a stele.app.ts: its options, its mistakes, and new code for runs in flight."""

import json

import pytest
from aiohttp import web

from broker.catalog.definitions import AllowedHost, Route
from broker.deploy.app.reader import read_app
from broker.deploy.manifest.tables import DeployError
from broker.executions.admission import check_params
from broker.executions.rejection import Rejection
from journal.model.transitions import Rate
from sandbox.loader import Sandbox
from tests.support.apps import ADD, write_app
from tests.support.engine import until
from tests.support.schedules import cron_entry

IMPORTS = 'import { activity, workflow, webhook, call, sleep, receive } from "stele";\n'
SCHEMA = """const schema = (json, validate = (value) => ({ value })) =>
  ({ "~standard": { version: 1, validate, jsonSchema: { input: () => json, output: () => json } } });
"""


def module(text):
    return {"stele.app.ts": IMPORTS + text}


async def read(folder, text, app="shop"):
    write_app(folder, files=module(text))
    sandbox = Sandbox()
    try:
        return await read_app(folder / "stele.app.ts", app, sandbox)
    finally:
        sandbox.close()


async def test_each_option_reaches_the_catalog(tmp_path):
    app = await read(
        tmp_path,
        SCHEMA
        + """
        export const charge = activity({
          name: "charge-card", retries: 0, backoff: "1.1s", maxBackoff: 5000, timeout: "1h 30m",
          retention: "2w", concurrency: 3, rate: [10, "1m"], limitKey: "customer", limitPerShard: true,
          input: schema({ type: "object", properties: { customer: {} } }), cron: "0 2 * * *", timezone: "Europe/Oslo",
          env: ["REGION"], exposedSecrets: ["KEY"],
          allowedHosts: [{ pattern: "a.test", methods: ["post"], secrets: ["TOKEN"], replaceIn: ["headers"], requestUrlRegex: "v1" }],
        }, (input: { customer: number }) => input);
        export const hook = webhook({ route: ["post /a/:id", "/b/*"] }, () => new Response());
        export const notAFunction = 1;""",
    )
    charge, hook = (entry.function for entry in app.entries)
    assert charge.name == "shop.charge-card"
    assert (charge.max_retries, charge.backoff_ms, charge.max_backoff_ms) == (0, 1100, 5000)
    assert (charge.time_limit_ms, charge.retention_ms) == (5_400_000, 14 * 86_400_000)
    assert (charge.at_once, charge.rate, charge.limit_per_shard) == (3, Rate(10, 60_000), True)
    assert charge.declared.key_field == "customer"
    assert (charge.env, charge.exposed_secrets) == ({"REGION": "${REGION}"}, ["KEY"])
    assert charge.allowed_hosts == [
        AllowedHost(
            pattern="a.test",
            methods=["POST"],
            url_regex="v1",
            secrets=["TOKEN"],
            replace_in=["headers"],
        )
    ]
    assert [(each.cron, each.timezone) for each, _ in app.schedules] == [
        ("0 2 * * *", "Europe/Oslo")
    ]
    assert hook.routes == [Route(path="/a/:id", methods=["POST"]), Route(path="/b/*")]


WRONG_OPTIONS = [
    ("activity", "retrys: 1", "retrys: There is no such option. Did you mean"),
    ("activity", "retries: -1", "retries: It must be a whole number"),
    ("activity", "retries: NaN", "retries: It is NaN"),
    ("activity", "timeout: '5'", 'timeout: It must be milliseconds, or text such as "500ms"'),
    ("activity", "timeout: 0", "timeout: It must be from 1 ms"),
    ("activity", "backoff: '2s', maxBackoff: '1s'", "maxBackoff: It is less than backoff"),
    ("activity", "input: String", "input: It must be a Standard Schema"),
    ("activity", "raises: Error", "raises: It must be an array of classes"),
    ("activity", "rate: 10", "rate: It is 10. For 10 starts a minute"),
    ("activity", "rate: [0, '1s']", "rate.count: It must be a whole number"),
    (
        "activity",
        "limitKey: 'a', input: schema({ type: 'string' })",
        "limitKey: The input has no fields",
    ),
    ("activity", "cron: 'often'", "cron: "),
    (
        "activity",
        "cron: '@daily', input: schema({}, () => ({ issues: [] }))",
        "cron: A schedule passes no input",
    ),
    ("activity", "timezone: 'UTC'", "timezone: It applies only to a schedule"),
    ("activity", "name: 'a.b'", 'name: "a.b" must be up to 99'),
    ("activity", "env: 'A'", "env: It must list variables"),
    ("activity", "env: ['STELE_TOKEN']", "env: The worker's STELE_* are never given out"),
    ("activity", "allowedHosts: ['a.test']", 'allowedHosts: Write "a.test" as an object'),
    ("activity", "allowedHosts: [{ pattern: 'a.test' }]", "allowedHosts[0].methods: List those"),
    (
        "activity",
        "allowedHosts: [{ pattern: 'a.test', methods: '*', secrets: ['A'] }]",
        "allowedHosts[0].replaceIn: Say where",
    ),
    ("workflow", "retries: 1", "retries: This option is only for an activity."),
    ("workflow", "messages: { say: 1 }", "messages: It must give each name a Standard Schema"),
    ("workflow", "messages: ['a b']", 'messages: The name "a b" must be'),
    ("webhook", "", "route: It is missing."),
    ("webhook", "route: 'POST chat'", 'route: "POST chat" must look like'),
]


async def test_every_wrong_option_is_reported_with_its_line(tmp_path):
    lines = [
        f"export const f{line} = {kind}({{ {options} }}, () => {{}});"
        for line, (kind, options, _) in enumerate(WRONG_OPTIONS, 4)
    ]
    with pytest.raises(DeployError) as refused:
        await read(tmp_path, SCHEMA + "\n".join(lines))
    assert len(refused.value.problems) == len(WRONG_OPTIONS)
    for line, (_, _, expected) in enumerate(WRONG_OPTIONS, 4):
        assert refused.value.problems[line - 4].startswith(
            f"{tmp_path}/stele.app.ts:{line}: f{line}: {expected}"
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("export const a = 1", "declares no functions"),
        ("const a = activity(() => {})", ":2: This activity is not exported"),
        ("export default activity(() => {})", "exported as default. Give it one name"),
        (
            "export const a = activity(() => {}, {})",
            ":2: It throws as it loads: activity takes its options",
        ),
        ("export const a = activity(() => {}); await a()", "cannot be called here"),
        (
            "await fetch('https://a.test'); export const a = activity(() => {})",
            "top level cannot make requests",
        ),
        (
            "process.env.KEY.length; export const a = activity(() => {})",
            "needs a variable that no function declares",
        ),
        (
            "export const a = activity({ cron: process.env.WHEN }, () => {})",
            "cron: It is undefined",
        ),
    ],
)
async def test_a_mistake_in_the_module_is_named(tmp_path, text, expected):
    with pytest.raises(DeployError, match=expected):
        await read(tmp_path, text)


async def test_a_manifests_schedule_cannot_replace_that_of_a_declared_function(engine):
    entry = cron_entry("@daily").replace('"job"', '"app.report"')
    text = "export const report = activity({ cron: '@hourly' }, () => {});"
    with pytest.raises(DeployError, match=r"Its schedule is named app\.report, as is .*cron"):
        await engine.deploy(ADD, entry, files=module(text))


async def test_a_client_built_at_the_top_does_not_break_the_other_functions(engine):
    text = """
        const client = { length: process.env.KEY.length };
        export const ask = activity({ exposedSecrets: ["KEY"] }, () => client.length);
        export const other = activity(() => process.env.KEY ?? "unset");
        export const flow = workflow(() => Promise.all([ask(), other(), call("t:app/api.add", 1, 2)]));
        export const peek = workflow(() => process.env.KEY);"""
    await engine.start(ADD, files=module(text), env={"KEY": "abc"})
    assert await (await engine.client.submit("app.flow")).result() == [3, "unset", 3]
    error = (await (await engine.client.submit("app.peek")).outcome())["err"]
    assert "A workflow cannot use process.env.KEY" in error["message"]


async def test_a_run_moves_to_new_code_only_if_its_history_replays_there(engine):
    def version(first, said):
        return module(f"""
            export const echo = activity((value) => value);
            export const flow = workflow({{ messages: ["go"] }}, async () => {{
              await Promise.all([echo({first}), echo(0)]); await receive(); return "{said}" }});""")

    await engine.start(files=version(1, "old"))
    for id, new in ("moves", version(1, "new")), ("stays", version(2, "newer")):
        await engine.client.submit("app.flow", id=id)
        await until(lambda id=id: is_receiving(engine, id))
        await engine.deploy(files=new)
        await engine.evicted(id)
        await engine.client.send(id, "go", None)
        assert await engine.outcome(id) == {"ok": "new"}


async def is_receiving(engine, id):
    found = await engine.read.execution(id)
    return found and found.receives


async def test_a_retry_runs_what_failed_and_not_what_lost_a_race(engine, server):
    text = f"""
        type Name = string;

        export const post = activity({{ retries: 0, allowedHosts: {json.dumps(server.allowed)} }}, async (path: Name) => {{
          if (!(await fetch("{server.url}" + path)).ok) throw new Error("down");
        }});
        export const wait = workflow(() => sleep("1d"));
        export const flow = workflow(async () => {{
          const slow = async () => await wait();
          await Promise.race([slow(), wait(), post("/first")]);
          await Promise.race([post("/flaky"), sleep("1h").then(() => "late")]);
          return "done";
        }});"""

    async def refuse(_):
        return web.Response(status=503)

    server.routes["/flaky"] = refuse
    await engine.start(files=module(text))
    await engine.client.submit("app.flow", id="run")
    assert (await engine.outcome())["err"]["message"] == "down"
    assert "stele.app.ts:6:" in (await engine.events(kind="finished"))[0]["stack"]
    server.routes.clear()
    await engine.retry_service.retry("run", revive_cancelled=False)
    assert await engine.outcome() == {"ok": "done"}
    assert [seen.path for seen in server.seen] == ["/first", "/flaky", "/flaky"]


async def test_a_call_has_one_input_whose_field_may_be_the_limits_key(engine):
    order = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}
    order["properties"]["tags"] = {"type": "array", "items": {"enum": ["a", "b"]}}
    options = f'{{ input: schema({json.dumps(order)}), concurrency: 1, limitKey: "id" }}'
    await engine.deploy(files=module(f"{SCHEMA} export const a = activity({options}, () => {{}});"))
    catalog = await engine.registry.refresh()
    function = catalog.find("app.a")
    assert str(function) == 'app.a(input: { id: number, tags?: ("a" | "b")[] }) -> unknown'

    def partition(params):
        return check_params(catalog, function, params).partition

    assert partition(b'[{"id": 1}]') == partition(b'{"input": {"id": 1, "tags": []}}')
    assert len({partition(b'[{"id": 1}]'), partition(b'[{"id": 2}]'), partition(None)}) == 3
    with pytest.raises(Rejection, match="Give its one input in an array"):
        partition(b'{"id": 1}')
