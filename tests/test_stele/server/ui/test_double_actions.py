"""In Chromium, at a person's speed: a press acts only on the button that they saw.

The pauses here are the person's own, and never wait for the page. Each press is stamped with the
time at which they made it, as a real one is, so a late delivery changes nothing.
"""

import time
from urllib.parse import urlsplit

import pytest
import redis
from playwright.sync_api import expect

from tests.support.apps import ADD, API, ASK, activity, entry, realm, workflow, write_app
from tests.support.browser import browser as browser
from tests.support.browser import checked_page
from tests.support.browser import shell as shell
from tests.support.server import start

GAPS_MS = 150, 300
TWO_APPROVALS = workflow("approvals", "() => [api.ask(), api.ask()]")
FAIL = activity("fail", "() => { throw 'no' }", max_retries=0)
NAP = workflow("nap", "() => obelisk.sleep({ days: 1 })")
YEARLY = entry("cron", name="yearly", ffqn=f"{API}.fail", schedule="@yearly")
WATCH_FOR_SECOND_STUB = """() => { window.redrawn = new Promise((done) => {
  const look = () => document.querySelector("li[id*='2-ask']") && done(Date.now() / 1000);
  new MutationObserver(look).observe(document, { childList: true, subtree: true });
}) }"""


def depot(edition):
    code = f"export const count = () => ({{ {edition}: 1 }}), reset = () => ({{}})"
    return realm(code, count={}, reset={})


def middle(target):
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Person:
    """Uses the mouse at fixed coordinates. `sent` has the path of each form that was sent."""

    def __init__(self, page):
        self.page, self.sent = page, []
        self._input = page.context.new_cdp_session(page)
        page.on("request", self._note)
        page.on("dialog", lambda dialog: dialog.accept())

    def _note(self, request):
        if request.method == "POST":
            self.sent.append(urlsplit(request.url).path)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def aim(self, target):
        """The middle of a button, once it has been in view for long enough to be read."""
        expect(target).to_be_enabled()
        return middle(target)

    def double_click(self, name, gap_ms):
        self.double_click_at(self.aim(self.button(name)), gap_ms)

    def double_click_at(self, point, gap_ms):
        """As two single clicks, so that the browser's own count of clicks is no help."""
        began = time.time()
        self.click_at(point, began)
        self.click_at(point, began + gap_ms / 1000)

    def click_at(self, point, when):
        self._pause_until(when)
        event = {"x": point[0], "y": point[1], "button": "left", "clickCount": 1, "timestamp": when}
        for type in "mousePressed", "mouseReleased":
            self._input.send("Input.dispatchMouseEvent", event | {"type": type})

    def press_enter(self, when):
        self._pause_until(when)
        event = {"key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "timestamp": when}
        for type in "keyDown", "keyUp":
            self._input.send("Input.dispatchKeyEvent", event | {"type": type})

    def _pause_until(self, when):
        self.page.wait_for_timeout(max(0, when - time.time()) * 1000)

    def click(self, name):
        self.page.mouse.click(*self.aim(self.button(name)))

    def put(self, path, **body):
        assert self.page.request.put(f"/v1/executions/{path}", data=body).ok

    def open_run(self, id, function):
        self.put(id, ffqn=f"{API}.{function}")
        self.page.goto(f"/execution?id={id}")


@pytest.fixture(scope="module")
def address(shell):
    write_app(shell.folder / "app", ADD, ASK, TWO_APPROVALS, FAIL, NAP, YEARLY)
    return start(shell, "dev", "app")[1]


@pytest.fixture
def person(browser, address):
    with checked_page(browser, address) as page:
        yield Person(page)


def expect_stub(page, number):
    expect(page.locator(f"li[id*='{number}-ask'] textarea:visible")).to_be_visible()


@pytest.mark.parametrize("gap_ms", GAPS_MS)
def test_answer_leaves_the_next_stub_open(person, gap_ms):
    page = person.page
    person.open_run(f"two-{gap_ms}", "approvals")
    page.locator("textarea:visible").fill("12345678901234567890")
    person.double_click("Answer", gap_ms)
    expect_stub(page, 2)
    page.locator("textarea:visible").fill('"second"')
    person.click("Answer")
    expect(page.locator("#outcome")).to_contain_text('[12345678901234567890, "second"]')
    assert person.sent == ["/answer", "/answer"]


def test_admitting_new_code_approves_nothing_more(person, shell):
    folder = write_app(shell.folder / "depot", files=depot("one"))
    shell.stele("deploy", folder, "--approve", "ns.count")
    shell.stele("deploy", write_app(folder, files=depot("two")))
    person.page.goto("/realm?name=depot")
    person.double_click("Admit the new code", 300)
    expect(person.button("Approve all")).to_be_enabled()
    expect(person.page.locator("[id='h-ns.reset']")).to_contain_text("not approved")
    person.click("Approve all")
    expect(person.button("Approve all")).to_have_count(0)
    assert person.sent == ["/upgrade", "/approve"]


def test_send_again_and_drop_take_one_entry(person, shell):
    with redis.Redis.from_url(shell.stele("url").stdout.strip(), protocol=2) as client:
        for _ in range(3):
            client.xadd("{stele}:invocations", {"function": "t:app/api.gone"})
    person.page.goto("/rejected")
    expect(person.page.locator("h1")).to_have_text("Rejected entries 3")
    person.double_click("Send again", 200)
    expect(person.page.locator("#notice")).to_contain_text("Sent again")
    person.double_click("Drop", 300)
    expect(person.page.locator("#notice")).to_have_text("Dropped.")
    person.click("Drop all")
    expect(person.page.locator("h1")).to_have_text("Rejected entries 0")
    assert person.sent == ["/resend", "/drop", "/drop-all"]


@pytest.mark.parametrize(
    ("path", "undo", "gap_ms"),
    [
        ("execution?id=nap", "Unpause", 150),
        (f"function?name={API}.add", "Resume", 300),
        ("schedules", "Resume", 200),
    ],
)
def test_pause_stays_paused_until_a_later_click(person, path, undo, gap_ms):
    person.put("nap", ffqn=f"{API}.nap")
    person.page.goto(f"/{path}")
    person.double_click("Pause", gap_ms)
    person.click(undo)
    expect(person.button("Pause")).to_be_visible()
    assert len(person.sent) == 2


def test_invoke_starts_one_run(person):
    person.page.goto(f"/function?name={API}.add")
    for name in "a", "b":
        person.page.get_by_role("textbox", name=name, exact=True).fill("1")
    person.double_click("Invoke", 150)
    expect(person.page.locator("#state")).to_have_text("ok")
    assert person.sent == ["/invoke"]
    person.page.goto(f"/executions?function={API}.add")
    expect(person.page.locator("h1")).to_have_text("Executions 1")


def test_invoke_after_a_lost_answer_starts_no_second_run(person):
    page = person.page
    page.goto(f"/function?name={API}.approvals")
    before = page.locator("tbody tr").count()
    page.route("**/invoke?*", lambda route: (route.fetch(), route.abort()), times=1)
    person.click("Invoke")
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # which refreshes it
    expect(page.locator("tbody tr")).to_have_count(before + 1)
    person.click("Invoke")
    expect(page.locator("#notice")).to_contain_text("already been started")


def test_a_held_or_doubled_enter_acts_once(person):
    page = person.page
    person.open_run("held", "nap")
    person.button("Pause").focus()
    for _ in range(20):  # each after the first is a repeat
        page.keyboard.down("Enter")
        page.wait_for_timeout(40)
    page.keyboard.up("Enter")
    expect(person.button("Unpause")).to_be_enabled()
    began = time.time()
    person.press_enter(began)
    person.press_enter(began + 0.15)
    expect(person.button("Pause")).to_be_enabled()
    assert person.sent == ["/pause", "/pause"]


def test_a_button_that_a_refresh_puts_under_the_pointer_ignores_a_click_just_after(person):
    page = person.page
    person.open_run("taken", "approvals")
    expect_stub(page, 1)
    point = person.aim(person.button("Answer"))
    page.evaluate(WATCH_FOR_SECOND_STUB)
    person.put("taken.o:1-ask_1/stub", ok="from a colleague")
    redrawn = page.evaluate("redrawn")
    assert middle(person.button("Answer")) == point
    person.click_at(point, redrawn + 0.2)
    expect(person.button("Answer")).to_be_enabled()
    assert person.sent == []


def test_a_button_that_changes_between_press_and_release_does_nothing(person, address):
    page = person.page
    person.open_run("slow", "nap")
    page.mouse.move(*person.aim(person.button("Pause")))
    page.mouse.down()
    assert page.request.post("/pause?id=slow&paused=true", headers={"Origin": address}).ok
    expect(person.button("Unpause")).to_be_enabled()
    page.mouse.up()
    person.click("Force cancel")
    expect(page.locator("#state")).to_have_text("cancelled")
    assert person.sent == ["/cancel"]


def test_retry_runs_a_quick_failure_once_more(person):
    person.open_run("failed", "fail")
    person.double_click("Retry", 300)
    expect(person.page.locator("#attempts")).to_contain_text("It was retried")
    expect(person.button("Retry")).to_be_enabled()
    assert person.sent == ["/retry"]


def test_the_second_click_on_a_link_presses_nothing_on_the_next_page(person):
    page = person.page
    person.open_run("bulk", "fail")
    expect(page.locator("#state")).to_have_text("err")
    page.goto("/bulk?verb=retry")
    checkbox, button = person.aim(page.get_by_role("checkbox")), page.locator(".dialog button")
    for point in checkbox, person.aim(button):
        page.goto("/executions?outcome=err")
        page.get_by_role("link", name="failed…").click()
        page.wait_for_url("**/bulk?*")
        person.click_at(point, page.evaluate("performance.timeOrigin") / 1000 + 0.3)
        expect(button).to_be_enabled()
        expect(page.get_by_role("checkbox")).not_to_be_checked()
    assert person.sent == []

    page.get_by_text("Run fresh copies").click()
    expect(page.get_by_role("checkbox")).to_be_checked()
    person.double_click_at(person.aim(button), 150)
    expect(page.locator("h1")).to_contain_text("Retried")
    assert person.sent == ["/bulk"]
