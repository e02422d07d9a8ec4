"""A run's page and the forms in Chromium, against one `stele dev` with every kind of app."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.apps import API, activity, entry, ms, realm, stub, workflow, write_app
from tests.support.browser import browser as browser
from tests.support.browser import checked_page
from tests.support.browser import shell as shell
from tests.support.engine import PATIENCE
from tests.support.server import start

expect.set_options(timeout=1000 * PATIENCE)

# Each follows a log line. The fault is on the line that ends in "//".
BUGS = {
    "property": "const total = 1;\n\nconst city = order.address.city; //\nreturn city;",
    "returned": "const total = 1;\nreturn {\n  total,\n  city: order.address.city, //\n};",
    "condition": "const total = 1;\nif (order.address.city) { //\n  return total;\n}",
    "misspelt": "const total = 1;\nconst sum = totl; //\nreturn sum;",
    "early": "const total = 1;\nconst sum = later; //\nconst later = sum;\nreturn later;",
    "method": "const total = 1;\nconst skus = order.items.map((item) => item.sku); //\nreturn skus;",
    "index": "const total = 1;\nconst first = order.items[0]; //\nreturn first;",
    "pattern": "const total = 1;\nconst { city } = order.address; //\nreturn city;",
    "loop": "let total = 1;\nfor (const item of order.items) { //\n  total += item;\n}",
    "template": "const total = 1;\nconst label = `to ${order.address.city}`; //\nreturn label;",
    "uncallable": "const total = 1;\nreturn order.send(total); //",
    "parse": "const total = 1;\nconst body = JSON.parse('{'); //\nreturn body;",
}
SPREAD_CALL = "const total = 1;\nreturn order.send(\n  total,\n);"


def functions(header, footer):
    bodies = BUGS | {"spread": SPREAD_CALL}
    return "".join(
        f"{header.format(name)}\nconsole.log('start');\n{body}\n{footer}\n"
        for name, body in bodies.items()
    )


PICK = f"export default (bug) => ({{ {', '.join(BUGS)}, spread }})[bug]({{}});\n"
TYPES = "interface Order {\n  address?: any;\n}\n\n\n"
TS_APP = (
    'import { activity } from "stele";\n'
    + TYPES
    + functions("export const {} = activity({{ retries: 0 }}, async (order: Order) => {{", "});")
    + """
const json = () => ({ type: "object", required: ["id"], properties: { id: { type: "integer" }, note: { type: "string" } } });
const input = { "~standard": { validate: (value) => ({ value }), jsonSchema: { input: json } } };
export const echo = activity({ input }, (given) => given);
"""
)
PYTHON_APP = """
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

import stele

app = stele.App("shop")


class Line(BaseModel):
    count: Annotated[int, Field(gt=0)]
    price: Decimal


class Approve(BaseModel):
    by: str


@app.activity
def describe(line: Line, size: Literal["s", "m"], note: str | None = "none") -> str:
    return repr((line.count, str(line.price), size, note))


@app.activity(retries=0)
def share(total: int) -> float:
    return total / 0


@app.workflow
async def split() -> float:
    return await share(5)


@app.workflow(messages=[Approve])
async def approval() -> str:
    return (await stele.receive(Approve)).by
"""
FAN_OUT = """() => {
  const set = obelisk.createJoinSet();
  for (let n = 0; n < 1000; n++) n % 400 == 150 ? ext.failSubmit(set, `child ${n}`) : ext.askSubmit(set);
  for (let n = 0; n < 2; n++) try { set.joinNext() } catch {}
  set.joinNext() }"""
LONG = """() => {
  try { api.fail("caught") } catch {}
  for (let n = 0; n < 60; n++) api.nap(0);
  api.fail("fatal") }"""
ASK_ALL = """() => {
  const [asks, inner] = [obelisk.createJoinSet(), obelisk.createJoinSet()];
  for (let n = 0; n < 5; n++) ext.askSubmit(asks);
  ext.signOffSubmit(inner);
  return inner.joinNext() }"""
QUEUE = """() => {
  const set = obelisk.createJoinSet();
  for (const _ of "ab") ext.napSubmit(set, 200);
  for (const _ of "ab") set.joinNext() }"""
MARKED_LINES = """async (id) => {
  const html = await (await fetch(`/execution?id=${id}`)).text();
  const marks = new DOMParser().parseFromString(html, "text/html").querySelectorAll("#causes mark");
  return [...marks].map((mark) => mark.lastChild.data) }"""
NAP = "(wait) => new Promise((done) => setTimeout(done, wait, 1))"
ECHO_PARAMS = "n: u64; text: string; note: option<string>; to: record { city: string, zip: option<u16> }; tags: list<u8>"
COUNT_INPUT = {
    "required": ["sku", "size", "box"],
    "properties": {
        "sku": {"type": "string", "minLength": 3},
        "size": {"enum": ["s", "m"]},
        "box": {
            "required": ["count"],
            "properties": {"count": {"type": "integer", "minimum": 1, "multipleOf": 6}},
        },
    },
}


def from_file(name, location):
    params = [{"name": "bug", "type": "string"}]
    keys = {"return_type": "result<json, string>", "max_retries": 0, "location": location}
    return entry("activity_js", ffqn=f"{API}.{name}", params=params, **keys)


@pytest.fixture(scope="module")
def address(shell):
    write_app(
        shell.folder / "app",
        from_file("js", "bugs.js"),
        from_file("ts", "typed.ts"),
        activity("fail", "(why) => {\n throw new Error(why) }", "why: string", max_retries=0),
        activity("text", "() => { throw 'no' }", max_retries=0),
        activity("spin", "() => { for (;;); }", max_retries=0, exec={"lock_expiry": ms(50)}),
        activity("nap", NAP, "wait: u32", exec={"instance_limiter": 1}),
        activity("echo", "(...params) => params", ECHO_PARAMS),
        stub("ask"),
        stub("sign", returns="result<record { cents: u64, approved: bool }, string>"),
        workflow("sign-off", "() => api.sign()"),
        workflow("fan-out", FAN_OUT),
        workflow("long", LONG),
        workflow("ask-all", ASK_ALL),
        workflow("queue", QUEUE),
        files={
            "bugs.js": functions("function {}(order) {{", "}") + PICK,
            "typed.ts": TYPES + functions("function {}(order: Order): unknown {{", "}") + PICK,
        },
    )
    write_app(shell.folder / "web", files={"stele.app.ts": TS_APP})
    code = "export const count = (input) => ({ got: input });"
    write_app(shell.folder / "depot", files=realm(code, count={"input": COUNT_INPUT}))
    (shell.folder / "shop.py").write_text(PYTHON_APP)
    url = start(shell, "dev", "app")[1]
    shell.worker("--app", "shop:app")
    for folder in "web", "depot":
        shell.stele("deploy", folder)
    return url


@pytest.fixture(scope="module")
def page(browser, address):
    """At a phone's width."""
    with checked_page(browser, address, viewport={"width": 360, "height": 640}) as page:
        yield page


def submit(page, id, function, *params, finished=True):
    name = function if "." in function else f"{API}.{function}"
    body = {"ffqn": name, "params": params}
    follow = "?follow=true" if finished else ""
    answer = page.request.put(f"/v1/executions/{id}{follow}", data=body, timeout=1000 * PATIENCE)
    assert answer.ok, answer.text()


def open_run(page, id, function, *params, finished=True):
    submit(page, id, function, *params, finished=finished)
    page.goto(f"/execution?id={id}")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def marked(page, id):
    """The marked lines of a run's page. It is parsed but not drawn, which is much quicker."""
    return page.evaluate(MARKED_LINES, id)


def box(scope, name):
    return scope.get_by_role("textbox", name=name, exact=True)


def choose(scope, name, option):
    group = scope.get_by_role("radiogroup", name=name, exact=True)
    group.get_by_role("radio", name=option, exact=True).first.check()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def outcome(page):
    shown = page.locator("#outcome pre")
    expect(shown).to_be_visible()
    return json.loads(shown.inner_text())


@pytest.mark.parametrize("kind", ["js", "ts", "web"])
def test_an_ordinary_bug_is_marked_on_its_own_line(page, kind):
    bugs = BUGS | {"spread": SPREAD_CALL}
    for bug in bugs:
        submit(page, f"{kind}-{bug}", *((f"web.{bug}", {}) if kind == "web" else (kind, bug)))
    page.goto(f"/execution?id={kind}-spread")
    expect(page.locator("#causes")).to_contain_text("on one of lines")
    for bug, code in bugs.items():
        lines = re.findall(".*//$", code, re.MULTILINE) or ["return order.send(", "  total,"]
        callers = [] if kind == "web" else [PICK.strip()]
        assert marked(page, f"{kind}-{bug}") == lines + callers, bug


@pytest.mark.parametrize(("function", "why"), [("text", "not an Error"), ("spin", "stopped from")])
def test_a_failure_with_no_line_says_why(page, function, why):
    open_run(page, function, function)
    expect(page.locator("#causes")).to_contain_text(re.compile(f"There is no line.*{why}"))


def test_three_failed_children_of_a_thousand_are_in_view_and_the_cancelled_apart(page):
    open_run(page, "fan-out", "fan-out")
    expect(page.locator(".tabs a")).to_have_text(["All 1,000", "Failed 3", "Cancelled 997"])
    expect(page.locator("#timeline .why")).to_have_text(["child 150", "child 550", "child 950"])
    page.get_by_role("link", name="Cancelled 997").click()
    expect(page.locator("#timeline .pager")).to_contain_text("1 to 50 of 997")
    expect(page.locator("#timeline .why")).to_have_count(0)


def test_the_page_and_the_commands_have_the_stack_of_the_step_that_ended_the_run(page, shell):
    followed = shell.stele("execution", "submit", "-f", "-e", "long", f"{API}.long", status=1)
    page.goto("/execution?id=long")
    first = page.locator("#causes .cause").first
    expect(first.get_by_role("link")).to_have_attribute("title", "long.o:62-fail_1")
    expect(first).to_be_in_viewport()
    assert marked(page, "long") == [" throw new Error(why) }", '  api.fail("fatal") }']
    assert json.loads(followed.stdout) == {"err": "fatal"}
    for text in followed.stderr, shell.stele("execution", "status", "long").stdout:
        assert "failed in long.o:62-fail_1: fatal" in text and "long.o:1-" not in text
        assert ">    2 |  throw new Error(why) }" in text


def test_the_timeline_tells_time_in_a_queue_from_time_running(page):
    open_run(page, "queue", "queue")
    second = page.locator("#timeline details").last
    queued, running = (second.locator(f"rect.{tone}").bounding_box() for tone in ("queue", "ok"))
    assert queued["x"] + queued["width"] == pytest.approx(running["x"], abs=3)
    second.locator("summary").click()
    expect(second.locator("dt", has_text="In the queue")).to_be_visible()


def test_a_python_step_has_its_traceback_in_the_timeline(page):
    open_run(page, "split", "shop.split")
    expect(page.locator("#causes .cause").first).to_contain_text("return total / 0")
    step = page.locator("#timeline details").last
    step.locator("summary").click()
    expect(step.locator(".frame")).to_contain_text(re.compile(r"in share\s+return total / 0"))


def test_every_open_stub_of_a_run_has_a_form_that_is_made_from_its_type(page):
    open_run(page, "ask-all", "ask-all", finished=False)
    expect(page.get_by_role("button", name="Answer")).to_have_count(6)
    form = page.locator("form.typed").last
    box(form, "cents").fill("18446744073709551615")
    press(form, "Answer")
    expect(form.get_by_role("alert")).to_have_text("approved has not been chosen.")
    form.get_by_role("combobox").select_option("false")
    press(form, "Answer")
    assert outcome(page) == {"ok": {"cents": 2**64 - 1, "approved": False}}


def test_on_a_phone_an_error_stays_beside_its_field_and_nothing_typed_is_lost(page):
    page.goto(f"/function?name={API}.echo")
    typed = {
        "n": "18446744073709551616",
        "city": " two\nlines ",
        "tags": "[1, 256]",
        "Start at": "soon",
    }
    for name, text in typed.items():
        box(page, name).fill(text)
    choose(page, "note", "value")
    press(page, "Invoke")
    problems = [re.compile(words) for words in ("^n must be", r"^tags\[1\] must be", "soon")]
    expect(page.get_by_role("alert")).to_have_text(problems)
    expect(box(page, "n")).to_be_focused()
    expect(page.locator("[name='params/fields/n'] + .problem")).to_be_in_viewport()
    expect(page.locator("#notice")).to_be_empty()

    open_elsewhere = {"ffqn": f"{API}.echo", "params": [1, "", None, {"city": ""}, []]}
    page.request.put("/v1/executions/elsewhere", data=open_elsewhere)
    expect(page.get_by_role("link", name="elsewhere")).to_be_visible()  # so the page was redrawn
    expect(page.get_by_role("alert")).to_have_text(problems)
    assert {name: box(page, name).input_value() for name in typed} == typed
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    for name, text in {"n": "18446744073709551615", "tags": "[255]", "Start at": ""}.items():
        box(page, name).fill(text)
    box(page, "text").press("Enter")
    to = {"city": " two\nlines ", "zip": None}
    assert outcome(page) == {"ok": [2**64 - 1, "", "", to, [255]]}


@pytest.mark.parametrize(("option", "note"), [(None, "none"), ("null", None), ("string", "")])
def test_a_python_default_a_null_and_an_empty_string_are_told_apart(page, option, note):
    page.goto("/function?name=shop.describe")
    box(page, "count").fill("0")
    box(page, "price").fill("0.10")
    page.get_by_role("combobox", name="size").select_option('"m"')
    if option:
        choose(page, "note", option)
    else:
        expect(page.get_by_role("radio", name='default ("none")')).to_be_checked()
        press(page, "Invoke")
        expect(page.get_by_role("alert")).to_have_text("count must be above 0.")
    box(page, "count").fill(str(10**30 + 1))
    press(page, "Invoke")
    assert outcome(page) == {"ok": repr((10**30 + 1, "0.10", "m", note))}


def test_a_typescript_input_and_a_message_have_forms(page):
    page.goto("/function?name=web.echo")
    box(page, "id").fill("9007199254740993")
    press(page, "Invoke")
    assert outcome(page) == {"ok": {"id": 2**53 + 1}}

    open_run(page, "approval", "shop.approval", finished=False)
    box(page, "by").fill("Ada")
    press(page, "Send Approve")
    assert outcome(page) == {"ok": "Ada"}


def test_a_first_approval_shows_the_code_and_the_handler_takes_its_sample(page):
    page.goto("/realm?name=depot")
    expect(page.locator("#changes")).to_contain_text("export const count")
    press(page, "Approve all")
    expect(page.locator("#changes")).to_have_count(0)
    page.goto("/function?name=ns.count")
    choose(page, "Input", "JSON")
    press(page, "Invoke")
    assert outcome(page) == {"ok": {"got": {"sku": "aaa", "size": "s", "box": {"count": 6}}}}
