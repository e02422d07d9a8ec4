"""The pages in Chromium, against the real `stele dev` with a token."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support.apps import ASK, activity, workflow, write_app
from tests.support.browser import browser as browser
from tests.support.browser import checked_page
from tests.support.engine import PATIENCE
from tests.support.server import start, webhook
from tests.support.shell import Shell
from tests.test_stele.server.ui.support import MARKUP, PAGES

TOKEN = "s3cret"
FLOW = """() => {
  const set = obelisk.createJoinSet({ name: "both" });
  for (let n = 0; n < 30; n++) console.log(`line ${n}`);
  ext.askSubmit(set);
  ext.askSubmit(set);
  return [set.joinNext(), set.joinNext()] }"""
SHOUT = "(text) => { console.log(text); throw new Error(text) }"
LURE = """(request) => new Response(
  `<form method="post" action="${new URL(request.url).searchParams.get("to")}"><button>Win</button></form>
   <p>Cookie: ${request.headers.get("cookie")}</p>`, { headers: { "content-type": "text/html" } })"""

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("dev"))
    shout = activity("shout", SHOUT, "text: string", max_retries=0)
    write_app(shell.folder / "app", ASK, shout, workflow("flow", FLOW), webhook("lure", LURE))
    try:
        yield start(shell, "dev", "app", STELE_API_TOKEN=TOKEN)[1:]
    finally:
        shell.close()


@pytest.fixture
def page(browser, urls):
    """Signed in, by keyboard."""
    with checked_page(browser, urls[0]) as page:
        page.goto("/functions")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator("h1")).to_contain_text("Functions")
        yield page


def put(page, path, body):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    assert page.request.put(f"/v1/executions/{path}", data=body, headers=headers).ok


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("(it) => it === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


def test_a_live_update_keeps_focus_scroll_typed_text_and_open_rows(page):
    put(page, "live", {"ffqn": "t:app/api.flow"})
    page.goto("/execution?id=live")
    expect(page.locator("textarea:visible")).to_have_count(2)
    row, answer = page.locator("details").last, page.locator("textarea:visible").last
    row.locator("summary").click()
    page.locator(".logs").evaluate("(it) => it.scrollTop = 50")
    answer.fill('"hal')
    page.evaluate("scrollTo(0, 20)")

    put(page, "live.n:both_1/stub", {"ok": "first"})
    expect(page.locator("textarea:visible")).to_have_count(1)
    expect(row).to_have_attribute("open", "")
    assert page.evaluate("[scrollY, document.querySelector('.logs').scrollTop]") == [20, 50]
    page.keyboard.type('f"')
    tab_to(page, page.get_by_role("button", name="Answer"))
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text('["first", "half"]')


def test_the_keyboard_alone_invokes_a_function_and_markup_stays_text(page):
    tab_to(page, page.get_by_role("link", name="api.shout"))
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("textbox", name="text"))
    page.keyboard.insert_text(MARKUP)
    tab_to(page, id := page.get_by_label("Id", exact=True))
    page.keyboard.insert_text(f"{MARKUP} {MARKUP}")
    page.keyboard.press("Enter")
    expect(page.locator('[data-for="id"]')).to_contain_text("with no spaces")
    id.fill(MARKUP)  # the text is still there
    id.press("Enter")
    expect(page.locator("#state")).to_have_text("err")
    for part in "h1", "#logs":
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    tab_to(page, page.locator("summary").first)
    page.keyboard.press("Enter")
    expect(page.locator("details").first).to_have_attribute("open", "")

    put(page, "other", {"ffqn": "t:app/api.shout", "params": [""]})
    page.keyboard.type("/other\n")
    expect(page.locator("h1")).to_contain_text("other")


def test_every_page_keeps_the_policy_and_fits_a_narrow_dark_screen(page):
    put(page, (id := "x" * 200), {"ffqn": "t:app/api.flow"})
    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme="dark")
    for path in *PAGES, "function?name=t:app/api.flow", f"execution?id={id}":
        assert page.goto(f"/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 16, 21)")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_address_of_the_sign_in_form_can_be_opened(page):
    page.goto("/sign-in")
    expect(page.locator("h1")).to_have_text("Overview")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto("/sign-in?next=schedules")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_label("Token").press("Enter")
    expect(page.locator("h1")).to_contain_text("Schedules")


def test_a_webhooks_page_can_neither_see_the_session_nor_use_it(page, urls):
    put(page, "safe", {"ffqn": "t:app/api.flow"})
    target = quote(f"{urls[0]}/cancel?id=safe&force=true")
    for hooks in urls[1], urls[1].replace("127.0.0.1", "localhost"):  # the same site, and another
        page.goto(f"{hooks}/lure?to={target}")
        expect(page.locator("p")).to_have_text("Cookie: null")
        page.get_by_role("button").click()
        expect(page.locator("#problem")).to_contain_text("nothing was done")
    page.goto("/execution?id=safe")
    expect(page.locator("#state")).to_have_text("waiting")
