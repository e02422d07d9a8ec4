"""The overview, the lists, and the forms on them."""

import re

from journal.journal import open_journal
from journal.read import listing
from tests.support import python_apps
from tests.support.apps import ADD, ASK, activity, entry, workflow
from tests.support.engine import KEYS, Engine, until
from tests.support.server import ServerHarness, depot, webhook
from tests.test_stele.server.ui.support import MARKUP, PAGES, Visitor

FAIL = activity("fail", "() => { throw 'no' }", max_retries=0)


def ids_on(page):
    return re.findall(r'<tr id="x-(.*?)">', page.html)


async def test_the_overview_shows_backlog_throughput_failures_and_workers(engine, visitor):
    assert "No worker is running" in (await visitor.get("")).part("workers")
    await engine.start(ADD, FAIL, activity("picky", "() => 1", env_vars=["KEY"]))
    await engine.submit("picky")
    await engine.call("add", 1, 2)
    await engine.call("fail")
    await visitor.told("no worker has KEY")
    for period in "1h", "6h", "24h":
        page = await visitor.get("", period=period)
        assert "1 ok 1 failed 0 cancelled" in page.part("throughput")
        assert "1 failed" in page.part("failures") and '<rect class="err"' in page.html
    assert re.search(r"t:app/api.picky 1 [\d.]+ m?s", page.part("backlog"))
    assert "t:app/api.picky no worker has KEY" in page.part("unrunnable")
    assert "everything 0 8" in page.part("workers")


async def test_executions_are_filtered_and_paged(engine, visitor):
    await engine.start(ADD, FAIL)
    await engine.call("fail", id="failed")
    for n in range(55):
        await engine.call("add", n, n, id=f"sum-{n}")
    first = await visitor.get("executions", function="*.add", since="1h")
    assert "Executions 55" in first.text
    found = ids_on(first) + ids_on(await visitor.get(first.link("Older")))
    assert found == [f"sum-{n}" for n in reversed(range(55))]
    assert ids_on(await visitor.get("executions", outcome="err")) == ["failed"]
    assert ids_on(await visitor.get("executions", until="1h")) == []


async def test_a_search_that_would_be_slow_goes_in_parts_and_its_change_misses_nothing(
    engine, visitor, monkeypatch
):
    monkeypatch.setattr(listing, "MAX_QUICK_CANDIDATES", 2)
    monkeypatch.setattr(listing, "MAX_QUICK_PASSED_OVER", 4)
    monkeypatch.setattr(listing, "_CANDIDATES_AT_ONCE", 2)
    await engine.start(FAIL)
    for n in range(16):
        tags = '{"customer": "42"}' if n < 7 else "{}"
        await engine.send(function="t:app/api.fail", id=f"run-{n}", params="[]", tags=tags)
    query = {"tag": "customer=42", "ended_since": "1h"}
    pages = [await visitor.get("executions", **query)]
    while "Search earlier" in pages[-1].text:
        pages.append(await visitor.get(pages[-1].link("Search earlier")))
    assert "None match among those that ended since" in pages[0].text
    assert [id for page in pages for id in ids_on(page)] == [f"run-{n}" for n in range(6, -1, -1)]

    asked = await visitor.get("bulk", verb="delete", **query)
    assert "Delete 2 to 7 executions?" in asked.text
    assert "Deleted 7 executions" in (await visitor.press(asked, "Delete 2 to 7 executions")).text


async def test_a_list_and_its_actions_take_several_tags(engine, visitor):
    await engine.start(FAIL)
    for id, plan in ("gold", "pro plus"), ("plain", "free"):
        tags = {"customer": "42", "plan": plan}
        await engine.client.submit("t:app/api.fail", [], id=id, tags=tags)
        await engine.outcome(id)
    page = await visitor.get("executions?tag=customer%3D42&tag=plan%3Dpro+plus&tag=")
    assert ids_on(page) == ["gold"]
    assert page.html.count('name="tag"') == 3  # the last is for one more
    asked = await visitor.get(page.link("Delete"))
    assert "Delete 1 execution?" in asked.text and "plan=pro plus" in asked.text


async def test_all_that_match_are_changed_after_asking_and_no_others(engine, visitor):
    await engine.start(FAIL, workflow("nap", "() => obelisk.sleep({ days: 1 })"))
    for id in "a", "b", "c":
        await engine.call("fail", id=id)
    await engine.submit("nap")
    await engine.reach(state="waiting")
    listed = await visitor.get("executions", function="t:*")
    asked = await visitor.get(listed.link("Retry 3 failed"))
    assert "Retry 3 executions?" in asked.text
    counted = int(re.search(r"counted=(\d+)", asked.html)[1])
    await until(lambda: engine.journal.now() > counted)
    await engine.call("fail", id="late")
    assert "Retried 3 executions" in (await visitor.press(asked, "Retry 3 executions")).text
    assert [len(await engine.events(id, "retried")) for id in ("a", "b", "c", "late")] == [
        1,
        1,
        1,
        0,
    ]

    listed = await visitor.get("executions", function="*.nap")
    asked = await visitor.get(listed.link("Cancel 1 unfinished"))
    done = await visitor.press(asked, "Cancel 1 execution")
    assert "1 refused" in done.text and "cannot be cancelled" in done.text
    assert "Cancelled 1" in (await visitor.press(asked, "Cancel 1 execution", force="on")).text


async def test_a_function_is_invoked_paused_and_resumed(engine, visitor):
    await engine.start(ADD, ASK, webhook("hook", "() => new Response()"), files=depot())
    listed = await visitor.get("functions")
    for name in "t:app/api.ask", "webhook:", "ns.count":
        assert (await visitor.get(listed.link(name))).status == 200
    assert "api.ask" not in (await visitor.get("functions", search="ADD")).text
    page = await visitor.press(await visitor.get(listed.link("t:app/api.add")), "Pause")
    assert '{"a": 0, "b": 0}' in page.text
    refused = await visitor.press(page, "Invoke", params='["one", 2]')
    assert refused.status == 400 and "a must be a whole number" in refused.text
    started = await visitor.press(page, "Invoke", params='{"a": 1, "b": 2}', id="run", at="")
    assert "its function is paused" in started.part("waits")
    await visitor.press(page, "Resume")
    assert await engine.outcome() == {"ok": 3}


async def test_resuming_a_function_that_is_not_deployed_ends_on_the_list(engine, visitor):
    await engine.deploy(ADD)
    await visitor.press(await visitor.get("function", name="t:app/api.add"), "Pause")
    await engine.deploy(FAIL)
    page = await visitor.press(await visitor.get("function", name="t:app/api.add"), "Resume")
    assert page.status == 200 and "Resumed." in page.text and "api.add" not in page.text


async def test_a_schedule_is_paused_and_resumed(engine, visitor):
    await engine.start(
        FAIL, entry("cron", name="yearly", ffqn="t:app/api.fail", schedule="0 0 1 1 *")
    )
    await until(lambda: engine.redis.hlen(KEYS.workers))
    page = await visitor.get("schedules")
    assert re.search(r"yearly active .* Next \d{4}-01-01 00:00:00 UTC", page.text)
    page = await visitor.press(page, "Pause")
    assert "yearly paused" in page.text and "active" in (await visitor.press(page, "Resume")).text


async def test_an_owner_approves_only_what_was_shown(engine, visitor):
    await engine.deploy(files=depot("one"))
    old = await visitor.get((await visitor.get("realms")).link("depot"))
    await engine.deploy(files=depot("two"))
    refused = await visitor.press(old, "Approve all")
    assert refused.status == 409 and "has changed since that preview" in refused.text
    page = await visitor.press(await visitor.get("realm", name="depot"), "Approve")
    assert "ns.count approved" in page.text and "ns.reset not approved" in page.text

    await engine.deploy(files=depot("three\u202e<i>"))
    assert "new code awaits you" in (await visitor.get("realms")).text
    page = await visitor.get("realm", name="depot")
    assert re.search(r"-.*two.*\+.*three\\u202e<i>", page.part("changes"), re.I)
    page = await visitor.press(page, "Admit the new code")
    assert "ns.count approved" in page.text and not page.part("changes")
    assert "ns.count not approved" in (await visitor.press(page, "Revoke")).text


async def test_a_rejected_entry_is_sent_again(engine, visitor):
    for _ in range(25):
        await engine.send(b"\xff" + MARKUP.encode(), b"\xfe" * 5000, function=MARKUP)
    await engine.send(function="t:app/api.add", params="[1, 2]", id="run")
    page = await visitor.get("rejected")
    assert "unknown function" in page.text and MARKUP in page.text and "<img/" not in page.html
    assert (await visitor.get(page.link("Older"))).html.count("Send again") == 1
    await engine.start(ADD)
    assert "Rejected entries 25" in (await visitor.press(page, "Send again")).text
    assert await engine.outcome() == {"ok": 3}
    assert "already been sent again" in (await visitor.press(page, "Send again")).text


async def test_bad_input_gets_a_page_that_says_what_is_wrong(engine, visitor):
    await engine.deploy(ADD)
    await engine.submit("add", 1, 2)
    for path, words in {
        "?period=1y": "one of 1h, 6h, 24h",
        "executions?outcome=fine": 'no outcome "fine"',
        "executions?since=%ff": "how long ago",
        "executions?cause=no": "There is no cause",
        "failures?period=1y": "one of 1h, 6h, 24h, all",
        "waiting?kind=some": "one of stub, task",
        "bulk?verb=cancel&ended_since=1h": "What has ended cannot be cancelled",
        "executions?after=gone": "still kept",
        "execution": "There is no execution",
        "execution?id=run&show=some": "failed or unfinished",
        "execution?id=run&from=-1": "a whole number",
        "function?name=t:app/api.ad": "Did you mean t:app/api.add?",
        "realm?name=%00": "There is no realm",
        "rejected?before=0-0": "a stream entry's id",
        "bulk?verb=erase": "retry, cancel or delete",
        "bulk?verb=retry&outcome=ok": "nothing to retry",
        "cancel?id=run": "takes only POST",
    }.items():
        page = await visitor.get(path)
        assert 400 <= page.status < 500 and words in page.text and "<h1>" in page.html, path
    for path in (
        "execution?id=run&from=999&log=999",
        "bulk?verb=cancel&until=0001-01-01T00:00:00%2B09:00",
    ):
        assert (await visitor.get(path)).status == 200
    verbs = "cancel pause retry answer invoke pause-function pause-schedule approve upgrade revoke"
    for verb in *verbs.split(), "bulk", "resend", "resend?shard=1&entry=1-1":
        assert 400 <= (await visitor.post(verb)).status < 500, verb


async def test_no_page_scans_the_keyspace(engine, visitor):
    await engine.start(ADD, workflow("flow", "() => api.add(1, 2)"))
    await engine.call("flow", id="run")
    await engine.redis.config_resetstat()
    for path in *PAGES, "execution?id=run", "function?name=t:app/api.add":
        assert (await visitor.get(path)).status == 200
    assert not {"cmdstat_scan", "cmdstat_keys"} & set(await engine.redis.info("commandstats"))


async def test_the_pages_span_every_shard(url, tmp_path, log):
    async with open_journal(sharded := f"{url}?shards=3") as journal:
        engine, site = Engine(sharded, tmp_path, journal), ServerHarness(sharded, {}, None, {})
        try:
            await engine.start(FAIL, workflow("flow", "() => api.fail()"))
            await site._ready.wait()
            visitor, ids = Visitor(site), [f"run-{n}" for n in range(6)]
            assert len({journal.of(id) for id in ids}) == 3
            for id in ids:
                await engine.call("flow", id=id)
                assert len((await visitor.press(await visitor.run(id), "Retry")).rows) == 2
            assert sorted(ids_on(await visitor.get("executions"))) == ids
            for id in ids:
                await engine.outcome(id)
            causes = (await visitor.get("failures")).part("causes")
            assert causes.startswith("6 no t:app/api.flow, in its step t:app/api.fail")
            assert causes.count("Retry these") == 1
        finally:
            await site.close()
            await engine.close()


async def test_a_python_function_shows_its_signature_and_is_invoked(engine, visitor):
    code = "@app.activity\nasync def add(a: int, b: int = 2) -> int:\n 'Adds <up>.'\n return a + b"
    worker = await python_apps.serve(engine, code)
    page = await visitor.get((await visitor.get("functions")).link("shop.add"))
    assert "About Adds <up>. a int b int = 2 Returns int" in page.text and '{"a": 0}' in page.text
    await visitor.press(page, "Invoke", params='{"a": 1}', id="run", at="")
    assert await engine.outcome() == {"ok": 3}
    await engine.worker()
    await worker.stop()
    assert "shop.add no worker serves the app shop" in (await visitor.get("")).part("unrunnable")


async def test_what_no_live_code_can_run_is_listed_with_the_reason(engine, visitor):
    code = "@app.activity\nasync def job() -> int:\n return 1"
    worker = await python_apps.serve(engine, code)
    later = {"function": "shop.job", "id": "run", "at": "32472144000000"}
    await engine.redis.xadd(KEYS.invocations, later)
    await engine.reach(state="scheduled")
    await worker.stop()
    await python_apps.serve(engine, code.replace("job", "other"))
    await engine.skip_time()
    await engine.reach(state="held")
    assert "Held 1" in (await visitor.get("")).text
    for path in "waiting", "waiting?kind=hold":
        assert "run No running version of shop has" in (await visitor.get(path)).part("hold")
