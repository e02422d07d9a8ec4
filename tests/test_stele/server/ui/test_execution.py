"""One execution's page: its timeline, its stack, and what can be done from it."""

import re

from tests.support.apps import ADD, ASK, activity, ms, workflow
from tests.test_stele.server.ui.support import MARKUP

FLAKY = activity(
    "flaky",
    "() => { console.log('trying'); if (process.env.STELE_ATTEMPT < 3) throw 'not yet' }",
    retry_exp_backoff=ms(1),
)


def broken(line, above="", **keys):
    code = f"{above}export default function step() {{\n  {line}\n}}"
    return activity("step", code, **{"max_retries": 0, **keys})


async def test_the_timeline_has_the_whole_tree(engine, visitor):
    code = """(name) => {
      console.warn(`hello ${name}`);
      const set = obelisk.createJoinSet({ name: "sums" });
      ext.addSubmit(set, 20, 22);
      set.joinNext();
      obelisk.sleep({ milliseconds: 1 }, "breather");
      api.inner();
      return "done" }"""
    inner = workflow("inner", "() => api.flaky()")
    await engine.start(ADD, FLAKY, inner, workflow("flow", code, "name: string"))
    await engine.call("flow", "Ada", id="run")
    page = await visitor.run()
    assert [re.sub(r" [\d.]+ m?s\b", "", row) for row in page.rows] == [
        "api.flow ok",
        "api.add (20,22) sums ok",
        "timer breather fired",
        "api.inner () ok",
        "api.flaky () 3 attempts ok",
    ]
    assert page.html.count("<title>Attempt ") == page.html.count("<title>Waiting to retry") == 2
    assert '{"ok": 42}' in page.part("timeline") and "trying" in page.part("timeline")
    assert '["Ada"]' in page.part("params") and '{"ok": "done"}' in page.part("outcome")
    assert "warn hello Ada" in page.part("logs") and not page.part("waits")

    step = await visitor.get(page.link("run.o:2-inner_1.o:1-flaky_1"))
    assert "A step of run.o:2-inner_1" in step.text and "attempt 3 trying" in step.part("logs")
    assert "Attempt 2 failed" in step.part("attempts") and "not yet" in step.part("attempts")


async def test_many_children_are_paged_with_the_failed_and_unfinished_at_hand(engine, visitor):
    code = """() => {
      const set = obelisk.createJoinSet();
      for (let n = 0; n < 130; n++) ext.oneSubmit(set, n);
      for (let n = 0; n < 130; n++) try { set.joinNext() } catch {}
      api.ask() }"""
    one = activity("one", "(n) => { if (n == 77) throw 'unlucky' }", "n: u32", max_retries=0)
    await engine.start(one, ASK, workflow("flow", code), workflow("outer", "() => api.flow()"))
    await engine.submit("outer")
    outer = await visitor.told("waits for an answer")
    assert len(outer.rows) == 2 and "more inside" in outer.rows[1]
    page = await visitor.run("run.o:1-flow_1")
    assert len(page.rows) == 1 + 50 and "1 to 50 of 131" in page.text
    assert len((await visitor.get(page.link("Last"))).rows) == 1 + 31
    [_, failed] = (await visitor.get(page.link("Failed 1"))).rows
    [_, unfinished] = (await visitor.get(page.link("Unfinished 1"))).rows
    assert "api.one (77)" in failed and "unlucky" in failed and "api.ask" in unfinished


async def test_a_stack_shows_typescript_as_it_was_written(engine, visitor):
    source = "interface A {\n  a: 1;\n}\n\n\ntype B = A;\nexport default function (): B {\n  throw new Error('typed');\n}"
    step = '[[activity_js]]\nffqn = "t:app/api.step"\nlocation = "s.ts"\n'
    await engine.start(step, workflow("flow", "() => api.step()"), files={"s.ts": source})
    await engine.call("flow", id="run")
    page = await visitor.run()
    assert "s.ts:8:" in page.part("causes") and "function (): B" in page.part("causes")
    own, of_step, in_timeline = page.marked
    assert "api.step()" in own and "throw new Error('typed')" in of_step == in_timeline


async def test_an_error_is_traced_past_the_steps_that_undo_its_work(engine, visitor):
    undo = (
        "try { api.step() } catch (error) { try { api.other() } catch {}; api.add(1, 2); throw %s }"
    )
    await engine.start(
        ADD,
        broken("return ({}).address.city", returns="result<json, string>"),
        activity("other", "() => { throw 'unrelated' }", max_retries=0),
        workflow("passes", f"() => {{ {undo % 'error'} }}"),
        workflow("replaces", f"() => {{ {undo % 'new Error(`undone`)'} }}"),
    )
    for name in "passes", "replaces":
        await engine.call(name, id=name)
    passed = (await visitor.run("passes")).part("causes")
    assert passed.startswith("Why it failed api.step cannot read") and "unrelated" not in passed
    replaced = (await visitor.run("replaces")).part("causes")
    assert replaced.startswith("Why it failed api.replaces undone")
    assert "The last step to fail before that: api.other unrelated" in replaced


async def test_a_step_that_is_being_retried_has_its_stack_on_the_runs_page(engine, visitor):
    step = broken("throw new Error('down')", max_retries=1, retry_exp_backoff={"hours": 1})
    await engine.start(step, workflow("flow", "() => api.step()"))
    await engine.submit("flow")
    page = await visitor.told("waits to retry")
    assert page.part("causes").startswith("The latest failure api.step down")


async def test_a_stack_shows_the_version_that_the_attempt_ran(engine, visitor):
    retry_forever = {"max_retries": 1, "retry_exp_backoff": {"hours": 1}}
    await engine.start(broken("throw new Error('old')", **retry_forever))
    await engine.submit("step")
    await engine.reach(state="scheduled")
    await engine.deploy(broken("throw new Error('new')", "\n\n", **retry_forever))
    assert (await visitor.run()).marked == ["2 throw new Error('old')"]
    await engine.skip_time()
    assert await engine.outcome() == {"err": "new"}
    assert (await visitor.run()).marked == ["4 throw new Error('new')"]


async def test_a_failure_is_retried_and_its_last_response_counts(engine, visitor):
    flow = workflow("flow", "() => api.step()")
    await engine.start(broken("throw 'down'"), flow)
    for id in "run", "other":
        await engine.call("flow", id=id)
    await engine.deploy(broken("return 'up'"), flow)
    assert "Retried." in (await visitor.press(await visitor.run(), "Retry")).text
    assert await engine.outcome() == {"ok": "up"}
    page = await visitor.run()
    assert "Failed 0" in page.text and "It was retried." in page.part("attempts")
    assert page.rows[1].endswith("ok") and page.html.count("Failed, and was later retried") == 2

    failed = await visitor.run("other")
    assert "other~again" in (await visitor.press(failed, "Retry from start")).text
    refused = await visitor.press(failed, "Retry")
    assert refused.status == 409 and "already been run from the start" in refused.text


async def test_a_run_is_paused_unpaused_and_cancelled(engine, visitor):
    await engine.deploy(workflow("flow", "() => obelisk.sleep({ days: 1 })"))
    await engine.submit("flow")
    page = await visitor.press(await visitor.run(), "Pause")
    assert "is paused" in page.part("waits")
    await engine.worker()
    await visitor.press(page, "Unpause")
    page = await visitor.told("timer")
    assert "cannot be cancelled" in (await visitor.press(page, "Cancel")).text
    await visitor.press(page, "Force cancel")
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert all(row.endswith("cancelled") for row in (await visitor.run()).rows)


async def test_any_id_has_a_page_and_markup_is_text(engine, visitor):
    code = "(text) => { console.log(text); throw new Error(text) }"
    await engine.start(activity("shout", code, "text: string", max_retries=0))
    for id in ".", "..", "a/../b?c=d&e#f%2F+é", MARKUP:
        await engine.call("shout", MARKUP, id=id)
        listed = await visitor.get("executions")
        page = await visitor.get(listed.link(id))
        assert f"{id} err" in page.text and MARKUP in page.part("logs")
        after = await visitor.press(page, "Retry")
        assert id in after.text and len(await engine.events(id, "retried")) == 1
        missing = await visitor.get("execution", id=id + MARKUP)
        assert missing.status == 404
        assert all("<img/" not in each.html for each in (listed, page, after, missing))


async def test_large_values_and_logs_are_cut(engine, visitor):
    code = """(text) => {
      console.log(text.slice(0, 50_000));
      for (let n = 1; n <= 250; n++) console.log(`line ${n}.`);
      throw text }"""
    big = activity("big", code, "text: string", max_retries=1, retry_exp_backoff=ms(1))
    await engine.start(big, workflow("flow", "(text) => api.big(text)", "text: string"))
    await engine.call("flow", "é" * 500_000, id="run")
    pages = [await visitor.run(id) for id in ("run", "run.o:1-big_1")]
    assert all(len(page.html) < 120_000 and "more bytes)" in page.text for page in pages)
    assert "line 200." not in pages[1].text
    assert "line 200." in (await visitor.get(pages[1].link("Later"))).text
