"""In Chromium: the pages that list and summarise, as someone on call uses them."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.apps import API, activity, entry, realm, stub, workflow, write_app
from tests.support.browser import browser as browser
from tests.support.browser import checked_page
from tests.support.browser import shell as shell
from tests.support.engine import PATIENCE
from tests.support.server import start
from tests.test_broker.deploy.bpmn.diagrams import document, flows
from tests.test_stele.server.ui.support import MARKUP

APP = (
    activity("bill", "(text) => { throw new Error(text) }", "text: string", max_retries=0),
    activity("tick", "() => { throw new Error('the disk is full') }", max_retries=0),
    stub("approve", "what: string"),
    stub("part"),
    workflow("asks", "(what) => { api.approve(what); throw 'refused at last' }", "what: string"),
    workflow(
        "fans",
        """() => { const set = obelisk.createJoinSet({ name: "parts" });
        for (let n = 0; n < 20; n++) ext.partSubmit(set);
        for (let n = 0; n < 3; n++) try { set.joinNext() } catch {}
        throw "three parts failed" }""",
    ),
    entry("cron", name="healthy", ffqn=f"{API}.tick", schedule="@yearly"),
)
REVIEW = document(
    f"""<startEvent id="start"/><userTask id="review" name="Review the claim"/>
    <serviceTask id="pay"/><endEvent id="end"/>{flows("start", "review", "pay", "end")}"""
)
OLD = activity("o:old/api.job", "() => 1")

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def address(shell):
    write_app(shell.folder / "app", *APP, files={"review.bpmn": REVIEW})
    return start(shell, "dev", "app")[1]


@pytest.fixture
def page(browser, address):
    with checked_page(browser, address) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def put(page, path, **body):
    answer = page.request.put(f"/v1/{path}", data=body or None)
    assert answer.ok, answer.text()


def submit(page, id, function, *params):
    put(page, f"executions/{id}", ffqn=f"{API}.{function}", params=params)


def outcome(page, id):
    return page.request.get(f"/v1/executions/{id}?follow=true").json()


def open_with(page, path, locator, text):
    """Open a page again and again until it shows a text, which is quicker than its own updates."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        page.goto(path)
        if text in " ".join(page.locator(locator).all_inner_texts()):
            return
        page.wait_for_timeout(200)
    pytest.fail(f"{path} never shows {text}")


def listed(page):
    return page.locator("tbody .id")


def filter_by(page, label, text):
    page.goto("/executions")
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")
    page.wait_for_url("**/executions?*")


def test_what_was_cancelled_is_not_counted_as_failed(page, shell):
    submit(page, "fan", "fans")
    submit(page, "dropped", "asks", "nothing")
    open_with(page, "/waiting", "#stub", "fan.n:parts")
    for number in 1, 2, 3:
        put(page, f"executions/fan.n:parts_{number}/stub", err="broken")
    shell.stele("execution", "cancel", "--force", "dropped")
    for id in "fan", "dropped":
        outcome(page, id)

    page.goto("/functions?search=api.part")
    expect(page.locator("tbody td")).to_contain_text(["20", "3", "17"])
    page.goto("/")
    expect(page.locator("#throughput rect.idle").first).to_be_visible()
    expect(page.locator("#throughput header")).to_contain_text(re.compile(r"\b1[89] cancelled"))
    page.locator("#failures header a").click()
    expect(listed(page).filter(has_text="fan")).to_have_count(1)
    expect(listed(page).filter(has_text="dropped")).to_have_count(0)
    assert "dropped" not in shell.stele("execution", "list", "--outcome", "err").stdout


def test_a_long_run_that_has_just_failed_is_found_and_the_chart_agrees(page, shell):
    submit(page, "long", "asks", "a loan")
    open_with(page, "/waiting", "#stub", "a loan")
    submit(page, "short", "bill", "too soon")
    outcome(page, "short")
    later = page.request.get("/v1/executions/short/status").json()["ended"]
    put(page, "executions/long.o:1-approve_1/stub", ok=None)
    outcome(page, "long")

    filter_by(page, "Created since", later)
    expect(listed(page).filter(has_text="long")).to_have_count(0)
    filter_by(page, "Ended since", later)
    expect(listed(page)).to_have_text(["long", "short"])
    by_api = page.request.get(f"/v1/executions?ended_since={later}&outcome=err").json()
    by_command = shell.json("execution", "list", "--ended-since", later, "--ended-until", "in 1h")
    assert [[each["id"] for each in found] for found in (by_api, by_command)] == [
        ["long", "short"]
    ] * 2

    for link, count in ("header a", "header a"), ("svg a >> nth=-1", "svg a >> nth=-1 >> title"):
        page.goto("/")
        shown = page.locator(f"#failures {count}").text_content().split()[0]
        page.locator(f"#failures {link}").click()
        expect(page.locator("h1")).to_have_text(f"Executions {shown}")
        expect(listed(page).first).to_have_text("long")


def test_the_first_page_names_the_cause_and_retries_only_what_it_showed(page):
    for number in range(7):
        submit(page, f"card-{number}", "bill", f"Card {number * 999} is declined {MARKUP}")
        outcome(page, f"card-{number}")
    page.goto("/")
    first = page.locator("#causes li").first
    expect(first.locator(".count")).to_have_text("7")
    expect(first).to_contain_text(f"Card 5994 is declined {MARKUP}")
    expect(first).to_contain_text(re.compile(r"api\.bill.*first .*last ", re.S))
    retry = first.get_by_role("link", name="Retry these").get_attribute("href")

    submit(page, "card-late", "bill", f"Card 1 is declined {MARKUP}")
    outcome(page, "card-late")
    page.goto(f"/{retry}")
    expect(page.locator("dl")).to_contain_text("Card 5994 is declined")
    page.get_by_role("button", name="Retry 7 executions").click()
    expect(page.locator("h1")).to_have_text("Retried 7 executions")
    for id, was_retried in ("card-0", True), ("card-late", False):
        assert ("retried" in page.request.get(f"/v1/executions/{id}/events").text()) == was_retried


def test_one_page_lists_what_waits_for_a_person_and_what_is_held(page):
    submit(page, "holiday", "asks", MARKUP)
    [process] = [
        each["name"]
        for each in page.request.get("/v1/functions").json()
        if "process:" in each["name"]
    ]
    put(page, "executions/claim", ffqn=process, params={})
    put(page, "executions/stopped", ffqn=f"{API}.tick", paused=True)
    open_with(page, "/waiting", "#stub", "onerror")
    open_with(page, "/waiting", "#task", "Review the claim")
    expect(page.locator("#pause")).to_contain_text("stopped")
    expect(page.locator("main img")).to_have_count(0)

    page.locator("#task").get_by_role("link", name="claim", exact=True).click()
    page.get_by_role("button", name="Complete").click()
    expect(page.locator("#notice")).to_have_text("Completed.")
    open_with(page, "/waiting", "#external", "pay")
    expect(page.locator("#task")).to_have_count(0)
    page.locator("#stub").get_by_role("link", name="holiday").click()
    expect(page.get_by_role("button", name="Answer")).to_be_visible()


def test_part_of_a_name_matches_and_an_error_stays_beside_its_field(page):
    submit(page, "typed", "bill", "no")
    outcome(page, "typed")
    for label, text in ("Function", "bill"), ("Ended since", "1 hour"):
        filter_by(page, label, text)
        expect(listed(page).first).to_have_text("typed")

    page.get_by_label("Created until").fill("teatime")
    page.get_by_role("button", name="Filter").click()
    wrong = page.locator("label", has_text="Created until")
    expect(wrong.get_by_role("alert")).to_contain_text('"teatime" must be how long ago')
    expect(wrong.locator("input")).to_be_focused()
    expect(page.get_by_label("Ended since")).to_have_value("1 hour")


def test_a_run_that_was_retried_from_the_start_links_to_its_copy(page):
    submit(page, "original", "bill", "no")
    outcome(page, "original")
    page.goto("/execution?id=original")
    page.get_by_role("button", name="Retry from start").click()
    expect(page.locator("h1")).to_contain_text("original~again")
    page.goto("/execution?id=original")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    page.locator("#copy a").click()
    expect(page.locator("h1")).to_contain_text("original~again")


def test_calls_go_on_while_their_owner_approves_and_admits(page, shell):
    def depot(edition):
        code = f"""export const reset = () => ({{}}), count = async (_, ctx) =>
            ({{ [await ctx.call("{API}.approve", ["stock"])]: "{edition}" }})"""
        files = realm(code, count={"calls": [f"{API}.approve"]}, reset={})
        return write_app(shell.folder / "depot", files=files)

    shell.stele("deploy", depot("old"), "--approve", "ns.count")
    put(page, "executions/call", ffqn="ns.count")
    open_with(page, "/waiting", "#stub", "stock")
    page.locator("#realms").get_by_role("link", name="depot").click()
    page.get_by_role("button", name="Approve all").click()
    expect(page.locator("#notice")).to_have_text("Approved.")
    shell.stele("deploy", depot("new"))
    page.reload()
    page.get_by_role("button", name="Admit the new code").click()
    expect(page.locator("#notice")).to_contain_text("admitted")
    put(page, "executions/call.o:1-approve_1/stub", ok="edition")
    assert outcome(page, "call") == {"ok": {"edition": "old"}}


def test_a_schedule_shows_its_problem_and_an_undeployed_function_is_resumed(page, shell):
    shell.stele("deploy", write_app(shell.folder / "old", OLD))
    for name, function, cron in (
        ("orphan", "o:old/api.job", "@yearly"),
        ("failing", f"{API}.tick", "* * * * * *"),
    ):
        put(page, f"schedules/{name}", cron=cron, function=function)
    put(page, "functions/o:old%2Fapi.job/pause")
    put(page, "executions/left", ffqn="o:old/api.job")
    open_with(page, "/schedules", "#s-failing", "runs failed")
    expect(page.locator("#s-failing")).to_contain_text(
        re.compile(r"not working.*Last .* UTC\s+err", re.S)
    )
    expect(page.locator("#s-orphan")).to_contain_text("o:old/api.job is paused")
    expect(page.locator("#s-healthy .badge")).to_have_text("active")
    put(page, "schedules/failing/pause")

    shell.stele("undeploy", "old")
    page.goto("/")
    page.locator("#schedules").get_by_role("link", name="orphan").click()
    expect(page.locator("#s-orphan")).to_contain_text("o:old/api.job is not deployed")
    page.goto("/functions")
    page.get_by_role("link", name="api.job").click()
    page.get_by_role("button", name="Resume").click()
    assert outcome(page, "left") == {"ok": 1}
