"""Who may see the pages, and whose forms count."""

from stele.server.ui import sessions
from tests.support.apps import ADD
from tests.support.server import webhook
from tests.test_stele.server.ui.support import PAGES, Visitor

TOKEN = "s3cret+/token"
ELSEWHERE = [
    {},
    *({"Origin": origin} for origin in ("https://evil.test", "null", "http://127.0.0.1:1")),
    *({"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")),
]


async def sign_in(visitor):
    answer = await visitor.post("sign-in", token=TOKEN)
    visitor.headers["Cookie"] = answer.headers["Set-Cookie"].partition(";")[0]
    return answer.headers["Set-Cookie"]


async def test_every_answer_has_a_strict_policy(engine, visitor):
    for path in *PAGES, "execution?id=none", "stele.css", "stele.js", "stele.svg":
        page = await visitor.get(path)
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and page.headers["X-Content-Type-Options"] == "nosniff"


async def test_with_a_token_the_pages_ask_for_it(engine, serve, monkeypatch):
    visitor = Visitor(await serve(token=TOKEN))
    for path in PAGES:
        page = await visitor.get(path)
        assert page.status == 401 and "Sign in" in page.text
    assert (await visitor.get("stele.css")).status == 200
    assert (await visitor.post("cancel?id=run")).status == 401
    wrong = await visitor.press(page, "Sign in", token="guess")
    assert wrong.status == 401 and "Set-Cookie" not in wrong.headers
    right = await visitor.post(wrong.action("Sign in"), token=TOKEN)
    assert right.headers["Location"] == "./bulk?verb=retry"
    for away in "//evil.test", "https://evil.test", "%0d%0aX:1":
        assert (await visitor.post(f"sign-in?next={away}", token=TOKEN)).headers["Location"] == "./"

    cookie = await sign_in(visitor)
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and "s3cret" not in cookie
    assert (await visitor.get("")).status == 200
    assert (await visitor.get("v1/functions")).status == 401
    assert "Max-Age=0" in (await visitor.post("sign-out")).headers["Set-Cookie"]

    good = visitor.headers["Cookie"]
    name, _, value = good.partition("=")
    assert (await visitor.get("", {"Cookie": f'a="; {name}=junk; {good}'})).status == 200
    assert (await visitor.get("", {"Cookie": f"{name}=9{value}"})).status == 401
    other = Visitor(await serve(token="another"))
    host = visitor.site.url.removeprefix("http://")
    assert (await other.get("", {"Cookie": good, "Host": host})).status == 401
    monkeypatch.setattr(sessions, "SESSION_SECONDS", -1)
    await sign_in(visitor)
    assert (await visitor.get("")).status == 401


async def test_another_site_cannot_act_with_or_without_a_token(engine, serve):
    await engine.deploy(ADD)
    plain, guarded = Visitor(await serve()), Visitor(await serve(token=TOKEN))
    await engine.submit("add", 1, 2)
    await sign_in(guarded)
    for headers in ELSEWHERE:
        for visitor in plain, guarded:
            sent = headers | {"Cookie": guarded.headers["Cookie"]}
            assert (await visitor.post("cancel?id=run", sent)).status == 403
        assert (await guarded.post("sign-in", headers, token=TOKEN)).status == 403
    assert (await plain.get("", {"Host": "evil.test"})).status == 403
    assert (await engine.status())["state"] == "queued"


async def test_it_works_behind_a_proxy_that_ends_tls(engine, serve):
    await engine.deploy(ADD)
    visitor, origin = Visitor(await serve(token=TOKEN)), {"Origin": "https://stele.example.test"}
    for proxied in {"Host": "stele.example.test"}, {"Sec-Fetch-Site": "same-origin"}:
        visitor.headers = origin | proxied
        assert "Secure" in await sign_in(visitor)
        started = await visitor.post("invoke?name=t:app/api.add", params="[1, 2]")
        assert started.headers["Location"].startswith("./execution?id=")


async def test_a_webhook_never_sees_the_session(engine, serve):
    await engine.deploy(webhook("echo", "(it) => new Response(String(it.headers.get('cookie')))"))
    visitor = Visitor(await serve(token=TOKEN))
    await sign_in(visitor)
    session = visitor.headers["Cookie"]
    for sent, seen in (session, "null"), (f'a="; {session}; b=2', 'a="; b=2'), ("a=1;b=2",) * 2:
        assert (await visitor.site.hook("/echo", headers={"Cookie": sent})).body == seen
