"""Running handlers, and their admission."""

import pytest

from broker.catalog.pausing import pause_functions
from broker.deploy import publish
from broker.deploy.manifest.tables import DeployError
from broker.executions.rejection import Rejection
from broker.realms.approvals import ApprovalService
from sandbox.engine.memory_budget import MemoryBudget
from tests.support.apps import ADD, API, ASK, HANG, realm, workflow, write_app
from tests.support.engine import KEYS
from workers.capacity import suspended_handlers

ANY = {"output": {}}
COUNT = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
TWO = "export const a = () => 'a1', b = () => 'b1';"


@pytest.fixture
def realms(engine):
    return ApprovalService(engine.journal, engine.registry)


async def codes(engine, *names):
    """For each handler its value, or why it was rejected."""
    outcomes = [await engine.handle(f"ns.{name}") for name in names]
    return [
        outcome["ok"] if "ok" in outcome else outcome["rejected"]["code"] for outcome in outcomes
    ]


async def test_a_handler_is_called_from_redis_python_and_a_workflow(engine):
    code = "export const twice = async ({ n }, ctx) => { ctx.log(`got ${n}`); return { n: 2 * n } }"
    flow = "() => [obelisk.call('ns.twice', [{ n: 1 }]), obelisk.call('ns.twice', { n: 2 })]"
    await engine.start(
        workflow("flow", flow), files=realm(code, twice={"input": COUNT, "output": COUNT})
    )
    reply = await engine.send(function="ns.twice", params='{"n": 3}', id="run")
    assert (reply["outcome"], await engine.logs()) == ({"ok": {"n": 6}}, ["got 3"])
    assert await engine.client.call("ns.twice", {"n": 4}) == {"n": 8}
    assert await engine.call("flow") == {"ok": [{"n": 2}, {"n": 4}]}
    for params, cause in (
        ("{}", "it lacks n"),
        ('[{"n": 1}]', "must be an object"),
        ('{"n": "1"}', "input.n"),
    ):
        rejected = (await engine.send(function="ns.twice", params=params))["outcome"]["rejected"]
        assert rejected["code"] == "invalid_params" and cause in rejected["message"]
    large = (await engine.handle("ns.twice", {"n": 1, "pad": ["x" * 60_000] * 20}))["rejected"]
    assert large["code"] == "too_large" and "limit is 1 MiB" in large["message"]


async def test_each_way_to_supply_code_and_no_way_to_reach_the_rest(engine):
    code = """
        let calls = 0;
        export const named = () => ++calls, hidden = () => 1;
        export default { prefix: "m", method() { return this.prefix } };
        defineHandler("defined", () => {});
        export const world = () => ["fetch", "process", "setTimeout", "obelisk"].filter((n) => n in globalThis);"""
    handlers = dict.fromkeys(["named", "method", "defined", "world", "toString"], ANY)
    await engine.start(files=realm(code, **handlers))
    names = "named", "named", "method", "defined", "world", "hidden", "toString"
    assert await codes(engine, *names) == [1, 1, "m", None, [], *["unknown_function"] * 2]


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        ("throw new Error('no')", None, "no"),
        ("throw { code: 4 }", None, '{"code":4}'),
        ("return { n: 'SECRET' }", "uncategorized", "Its output.n fails the keyword type"),
        ("return { n: 1, s: 'SECRET'.repeat(2e4) }", "value_too_large", "65,536 characters"),
        ("return 'SECRET'.repeat(2e5)", "value_too_large", "handler_value_limit"),
        ("for (const a = [];;) a.push(new ArrayBuffer(1e6))", "uncategorized", "64 MiB for each run, which `stele config set handler_memory_limit`"),
    ],
)  # fmt: skip
async def test_a_call_that_fails_is_not_retried_and_its_output_is_never_shown(
    engine, body, kind, text
):
    await engine.start(files=realm(f"export const a = () => {{ {body} }}", a={"output": COUNT}))
    outcome = await engine.handle("ns.a", id="run")
    failure = outcome.get("execution_failed", {"reason": outcome["err"]})
    assert failure.get("kind") == kind and text in failure["reason"]
    assert [event["event"] for event in await engine.events()] == ["created", "finished"]
    assert "SECRETSECRET" not in await engine.dump() and "SECRET" not in failure["reason"]


async def test_methods_and_classes(engine):
    code = """
        export const label = ({ self, args }) => `${self.name}:${args}`;
        export class Shelf { name = "unset"; async shout(args) { return [await this.gateway.ns.label({ self: this, args })] } }"""
    method = {"onType": "Shelf", "input": {"type": "string"}, "output": {}}
    await engine.start(
        files=realm(code, "host: 'docker'", label=method, shout=method | {"className": "Shelf"})
    )
    given = {"self": {"name": "top"}, "args": "x"}
    assert await engine.handle("ns.label", given) == {"ok": "top:x"}
    assert await engine.handle("ns.shout", given) == {"ok": ["top:x"]}
    for wrong in {"args": 3}, {"self": 3}, {"third": 3}:
        assert (await engine.handle("ns.label", given | wrong))["rejected"][
            "code"
        ] == "invalid_params"


async def test_a_sibling_runs_on_its_callers_slot_under_the_same_checks(engine, realms):
    code = """
        export const down = async ({ n }, ctx) => (n ? 1 + (await ctx.gateway.ns.down({ n: n - 1 })) : 0);
        export const bad = () => { throw "no" }, gated = () => 1;
        export const probe = ({ calls }, { gateway }) =>
          Promise.all(calls.map(([ns, verb, input]) => gateway[ns][verb](input).catch((e) => e.message)));"""
    await engine.deploy(
        files=realm(code, down=ANY | {"input": COUNT}, bad=ANY, gated=ANY, probe=ANY)
    )
    await realms.approve(None, ["ns.down", "ns.bad", "ns.probe"])
    await engine.deploy(
        files=realm(TWO, "name: 'other'", a=ANY | {"namespace": "far"}), app="far", approve=["all"]
    )
    await engine.worker(1)
    assert await engine.handle("ns.down", {"n": 5}) == {"ok": 5}
    assert "32 handlers are running" in (await engine.handle("ns.down", {"n": 99}))["err"]

    calls = [
        ["ns", "down", {}],
        ["ns", "bad"],
        ["ns", "gated"],
        ["far", "a"],
        *[["ns", "down", {"n": 1}]] * 100,
    ]
    ill_typed, thrown, *rest = (await engine.handle("ns.probe", {"calls": calls}, id="run"))["ok"]
    assert "it lacks n" in ill_typed and thrown == "no"
    assert rest == ["The call was refused. The execution's log says why."] * 2 + [1] * 100
    assert "ns.gated is not approved" in (await engine.logs())[0]


async def test_ctx_call_reaches_only_what_is_listed_and_needs_no_second_slot(engine):
    code = """export const a = (_, ctx) => Promise.all([
        ctx.call("t:app/api.add", [1, 2]), ctx.call(".../api.add", { a: 3, b: 4 }), ctx.call("t:app/api.flow"),
        ...[["add", [1]], ["hang"], ["failing"]].map(([name, params]) =>
          ctx.call(`t:app/api.${name}`, params).catch((e) => e.value ?? e.message.slice(0, 20)))])"""
    flows = workflow("flow", "() => api.add(5, 6)"), workflow("failing", "() => { throw 'no' }")
    listed = [f"{API}.{name}" for name in ("add", "flow", "failing")]
    await engine.start(
        ADD, HANG, *flows, files=realm(code, a=ANY | {"calls": listed}), concurrency=1
    )
    executions = await engine.client.submit_many("ns.a", [{}] * 5, ids="abcde")
    for execution in executions:
        assert await execution.result(30) == [
            3,
            7,
            11,
            "Expected 2 params, a",
            "The call was refused",
            "no",
        ]
    assert len(await engine.events("a", "submitted")) == 4
    with pytest.raises(DeployError, match=r"Did you mean t:app/api\.add"):
        await engine.deploy(files=realm(TWO, a={"calls": [f"{API}.ad"]}))


@pytest.mark.parametrize("end", ["return", "cancel", "death", "drain"])
async def test_a_handlers_children_end_with_it(engine, end):
    code = "export const a = (_, ctx) => Promise.race(['hang', 'ask'].map((n) => ctx.call(`t:app/api.${n}`)))"
    await engine.deploy(
        HANG,
        ASK,
        files=realm(code, a=ANY | {"calls": [f"{API}.hang", f"{API}.ask"]}),
        approve=["all"],
    )
    worker = await engine.worker(only=["ns.*"])
    await engine.client.submit("ns.a", id="run")
    await engine.reach("run.o:2-ask_1", state="waiting")
    if end == "cancel":
        await engine.cancel()
    elif end != "return":
        await (worker.crash() if end == "death" else worker.stop())
        await engine.lapse_leases()
        await engine.worker(only=["ns.*"])
    if end in ("return", "drain"):
        stub = "run.o:4-ask_1" if end == "drain" else "run.o:2-ask_1"
        await engine.reach(stub, state="waiting")
        await engine.answer(stub, {"ok": "answered"})
    kinds = {"cancel": "cancelled", "death": "timed_out"}
    await engine.reach(outcome_kind=kinds.get(end, "ok"))
    assert (await engine.status("run.o:1-hang_1"))["outcome_kind"] == "cancelled"


async def test_declaring_grants_nothing_on_any_route(engine, realms):
    flow = workflow(
        "flow", "() => { try { obelisk.call('ns.b', {}) } catch (e) { return e.message } }"
    )
    await engine.deploy(flow, files=realm(TWO, a=ANY, b=ANY | {"schedule": "* * * * * *"}))
    await engine.worker()
    assert await codes(engine, "a", "b") == ["not_approved"] * 2
    assert (await realms.approve("depot", ["ns.a"])).revision == 1
    assert await codes(engine, "a", "b") == ["a1", "not_approved"]
    assert "ns.b is not approved" in (await engine.call("flow"))["ok"]
    assert not engine.registry.catalog.schedules["ns.b"].is_active
    await realms.revoke("app")
    assert await codes(engine, "a") == ["not_approved"]


async def test_new_code_runs_only_after_an_upgrade_and_preview_shows_what_changed(engine, realms):
    hourly = {"schedule": "0 0 * * * *"}
    await engine.start(ADD, files=realm(TWO, a=ANY | hourly, b=ANY))
    new = TWO.replace("a1", "a2").replace("b =", "c =")
    await engine.deploy(ADD, files=realm(new, a=ANY | hourly | {"calls": [f"{API}.add"]}, c=ANY))
    assert await codes(engine, "a", "b", "c") == ["a1", "b1", "not_approved"]
    assert "upgrade" in engine.registry.catalog.schedules["ns.a"].awaits

    view = await realms.preview(None)
    assert (view["added"], view["removed"], view["revision"]) == (["ns.c"], ["ns.b"], 1)
    assert [(each["calls"], each["changed"]) for each in view["handlers"]] == [
        ([f"{API}.add"], {"calls": []}),
        ([], {}),
    ]
    assert '-export const a = () => "a1"' in view["code_changes"]
    with pytest.raises(Rejection, match="upgrade` first"):
        await realms.approve(None, ["ns.c"])
    for stale in {"digest": view["admitted_digest"]}, {"revision": 0}:
        with pytest.raises(Rejection, match="Preview it again"):
            await realms.upgrade(None, **stale)

    assert (await realms.upgrade(None, view["digest"], view["revision"])).approved == ["ns.a"]
    assert await codes(engine, "a", "b", "c") == ["a2", "unknown_function", "not_approved"]
    assert engine.registry.catalog.schedules["ns.a"].is_active


@pytest.mark.parametrize("change", ["revoke", "revoke and approve again", "undeploy"])
async def test_a_call_in_progress_or_in_line_is_refused_once_approvals_change(
    engine, realms, change
):
    code = """export const a = async (_, ctx) => {
        await ctx.call("t:app/api.ask");
        return ctx.call("t:app/api.add", [1, 2]).catch(() => "LEA" + "KED") }"""
    await engine.deploy(ADD, ASK, app="parts")
    worker = await engine.start(files=realm(code, a=ANY | {"calls": [f"{API}.ask", f"{API}.add"]}))
    await engine.client.submit("ns.a", id="run")
    await engine.reach("run.o:1-ask_1", state="waiting")
    await engine.redis.xadd(
        KEYS.invocations, {"function": "ns.a", "id": "later", "at": "32472144000000"}
    )
    await engine.reach("later", state="scheduled")

    worker.journal.first.notifications.listeners.clear()
    if change == "undeploy":
        await publish.undeploy("app", engine.journal, engine.registry)
    else:
        await realms.revoke(None, ["ns.a"])
    if change == "revoke and approve again":
        await realms.approve(None, ["all"])
    await engine.answer("run.o:1-ask_1", {"ok": None})
    await engine.skip_time()
    for id in "run", "later":
        assert (await engine.outcome(id))["execution_failed"]["kind"] == "not_approved"
    assert [len(await engine.events(id, "submitted")) for id in ("run", "later")] == [1, 0]
    assert "LEAKED" not in await engine.dump()


async def test_a_call_goes_on_with_its_own_code_while_its_approval_stands(engine, realms):
    code = """export const a = async (_, ctx) => {
        await ctx.call("t:app/api.ask");
        const ask = (name) => ctx.gateway.ns[name]({}).catch(() => "refused");
        return ["old", await ask("b"), await ask("c"), await ask("d")] };
        export const b = () => "old", c = b, d = b"""
    handlers = {"a": ANY | {"calls": [f"{API}.ask"]}, "b": ANY, "c": ANY, "d": ANY}
    await engine.deploy(ASK, app="parts")
    await engine.deploy(files=realm(code, **handlers))
    await realms.approve(None, ["ns.a", "ns.b", "ns.c"])
    await engine.worker()
    await engine.client.submit("ns.a", id="run")
    await engine.reach("run.o:1-ask_1", state="waiting")
    later = {"function": "ns.b", "id": "later", "at": "32472144000000"}
    await engine.redis.xadd(KEYS.invocations, later)
    await engine.reach("later", state="scheduled")

    await realms.approve(None, ["ns.d"])
    await realms.revoke(None, ["ns.c"])
    await engine.deploy(files=realm(code.replace("old", "new"), **handlers))
    await realms.upgrade(None)
    await engine.answer("run.o:1-ask_1", {"ok": None})
    await engine.skip_time()
    assert await engine.outcome() == {"ok": ["old", "old", "refused", "refused"]}
    assert await engine.outcome("later") == {"ok": "old"}
    assert await codes(engine, "b") == ["new"]


async def test_a_deploy_of_the_same_realm_or_of_one_file_disturbs_nothing_else(engine, realms):
    await engine.start(ADD, files=realm(TWO, a=ANY))
    for path in "app", "app/realm.ts", "app/deployment.toml":
        approve = [] if path.endswith("toml") else ["all"]
        assert (await engine.deploy_folder(engine.folder / path, *approve)).unchanged
    assert (await codes(engine, "a"), await engine.call("add", 1, 2)) == (["a1"], {"ok": 3})
    with pytest.raises(DeployError, match='belongs to the app "app"'):
        await engine.deploy(files=realm(TWO, "name: 'rival'", a=ANY), app="rival")
    (engine.folder / "app/realm.ts").unlink()
    assert (await engine.deploy(ADD)).removed == ["ns.a"]
    await engine.deploy(files=realm(TWO, a=ANY))
    assert await codes(engine, "a") == ["not_approved"]


async def test_preview_hides_no_change_even_after_a_revocation(engine, realms):
    code = "export const a = () => { // note\freturn 'new';\nreturn 'old' }"
    files = realm("", "entry: 'wasm/a.js'", a=ANY) | {"wasm/a.js": code}
    await engine.start(files=files)
    call = {"function": "ns.a", "id": "once"}
    assert (await engine.send(**call))["outcome"] == {"ok": "old"}
    await realms.revoke(None)
    assert (await engine.send(**call))["outcome"] == {"ok": "old"}
    await engine.deploy(files=files | {"wasm/a.js": code.replace("\f", "\n")})
    assert "\n+return 'new';" in (await realms.preview(None))["code_changes"]


async def test_a_handler_that_calls_itself_is_stopped(engine):
    code = """export const a = (input, ctx) =>
        ctx.call('ns.a').then((n) => n + 1, () => input.gateway?.name.length ?? 0)"""
    await engine.start(files=realm(code, a={**ANY, "calls": ["ns.a"]}))
    assert await codes(engine, "a") == [16]


def test_waiting_handlers_have_a_share_of_the_memory_budget():
    waiting = suspended_handlers.SuspendedHandlers(MemoryBudget(1 << 30), max_count=100)
    handlers = ["ns.parent", "ns.middle", "ns.child"]
    waiting.note(1, "ns.parent", 64 << 20, ["ns.middle"])
    assert waiting.handlers_to_skip(handlers, is_full=False) == []
    waiting.note(2, "ns.middle", 64 << 20, ["ns.child"])
    assert waiting.handlers_to_skip(handlers, is_full=False) == ["ns.parent"]
    assert waiting.handlers_to_skip(handlers, is_full=True) == ["ns.parent", "ns.middle"]
    waiting.note(1, "ns.parent", 64 << 20, [])
    waiting.forget(2)
    assert (len(waiting), waiting.handlers_to_skip(handlers, is_full=True)) == (0, [])


async def test_a_paused_handler_does_not_run_through_the_gateway(engine):
    code = """export const a = (_, ctx) => ctx.gateway.ns.b({}).catch((error) => error.message);
        export const b = () => 'ran'"""
    await engine.start(files=realm(code, a=ANY, b=ANY))
    await pause_functions(engine.journal, engine.registry, "ns.b", True)
    assert "`stele functions resume ns.b`" in (await engine.handle("ns.a"))["ok"]
    await pause_functions(engine.journal, engine.registry, "ns.b", False)
    assert await engine.handle("ns.a") == {"ok": "ran"}


def test_the_commands(shell):
    write_app(shell.folder / "app", files=realm(TWO, a=ANY | {"schedule": "0 0 0 1 1 *"}, b=ANY))
    assert "ns.a  not approved" in shell.stele("deploy", "app").stdout
    shell.worker()
    assert (
        shell.json("execution", "submit", "-f", "ns.a", status=1)["rejected"]["code"]
        == "not_approved"
    )
    assert "ns.b: not approved" in shell.stele("realm", "preview").stdout
    shell.stele("realm", "approve", status=2)
    assert (
        "Did you mean ns.a?" in shell.stele("realm", "approve", "depot", "ns.aa", status=1).stderr
    )
    assert shell.stele("realm", "approve", "ns.a").stdout.count("-01-01T00:00:00Z") == 3
    assert shell.json("execution", "submit", "-f", "ns.a", "{}") == {"ok": "a1"}

    write_app(shell.folder / "app", files=realm(TWO.replace("1", "2"), a=ANY, b=ANY))
    assert "old code runs until" in shell.stele("deploy", "app").stdout
    assert '(was "0 0 0 1 1 *")' in shell.stele("realm", "preview", "depot").stdout
    assert "Preview it again" in shell.stele("realm", "upgrade", "--revision", "0", status=1).stderr
    shell.stele("realm", "upgrade")
    assert "Approved: none" in shell.stele("realm", "revoke").stdout
    assert shell.json("deploy", "app", "--approve", "ns.a", "ns.b")["realm"]["approved"] == [
        "ns.a",
        "ns.b",
    ]
