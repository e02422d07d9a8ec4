"""Who may use each port. The rule for other addresses is tested on the decision alone."""

import logging

import pytest

from stele.server.http.access import ApiAccess, WebhookAccess
from stele.server.http.errors import HttpError
from stele_core.errors import SteleError
from tests.support.server import TASKS, raw, webhook

TOKEN = "s3cret+/token"
ELSEWHERE = "0.0.0.0", "::", "", "192.0.2.1", "example.test", "127.0.0.1.example.test"
STRANGERS = [
    *({"Host": host} for host in ("evil.test", "localhost.evil.test", "localhost@evil.test")),
    *({"Origin": origin} for origin in ("https://evil.test", "null", "http://localhost:1", "")),
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
]


@pytest.mark.parametrize("host", ELSEWHERE)
def test_any_address_but_loopback_needs_a_token(host):
    for token in None, "":
        with pytest.raises(SteleError, match="Set STELE_API_TOKEN"):
            ApiAccess(host, token)
    access = ApiAccess(host, TOKEN)
    access.admit("/v1/functions", {"Host": "api.example.test", "Authorization": f"Bearer {TOKEN}"})
    with pytest.raises(HttpError, match="missing"):
        access.admit("/v1/functions", {"Host": "localhost"})
    WebhookAccess(host, ()).admit({"Host": "hooks.example.test", "Origin": "https://shop.test"})


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.8.8", "::1", "LocalHost"])
def test_loopback_needs_none(host):
    access = ApiAccess(host, None)
    for name in "localhost:3000", "127.0.0.1", "[::1]:3000":
        access.admit("/v1/functions", {"Host": name, "Origin": f"http://{name}"})
    with pytest.raises(HttpError, match="Host"):
        access.admit("/v1/functions", {})


def test_a_token_that_no_client_could_send_is_refused_without_being_shown():
    with pytest.raises(SteleError, match="printable ASCII") as raised:
        ApiAccess("127.0.0.1", "s3cret\n")
    assert "s3cret" not in raised.value.message


async def test_a_web_page_cannot_drive_either_port(engine, site):
    await engine.deploy(webhook("ok", "() => new Response()"))
    for headers in STRANGERS:
        assert (await site.api("GET", "/v1/functions", headers=headers)).status == 403
        assert (await site.api("GET", TASKS, headers=headers)).body["code"] == "FORBIDDEN"
        assert (await site.hook("/ok", headers=headers)).status == 403
    assert (await site.api("GET", TASKS, headers={"Origin": site.url})).status == 200
    assert (await site.hook("/ok", headers={"Origin": site.hooks})).status == 200


async def test_a_proxy_or_a_page_can_be_let_in_to_webhooks_by_name(engine, serve):
    await engine.deploy(webhook("ok", "(request) => new Response(request.url)"))
    site = await serve(allow_host=("Hooks.test", "localhost"))
    proxied = {"Host": "hooks.test", "Origin": "http://localhost:5173"}
    assert (await site.hook("/ok", headers=proxied)).body == "http://hooks.test/ok"
    assert (await site.hook("/ok", headers=proxied | {"Origin": "http://x.test"})).status == 403
    assert (await site.api("GET", TASKS, headers={"Host": "hooks.test"})).status == 403


async def test_the_token_is_a_header_or_a_prefix_and_is_never_repeated(engine, serve, log, caplog):
    caplog.set_level(logging.DEBUG)
    await engine.deploy(webhook("a", "() => new Response()"), webhook("b", "() => new Response()"))
    site, prefix = await serve(token=TOKEN), "/t/s3cret+%2Ftoken"
    bearer = {"Authorization": f"bearer {TOKEN}", "Host": "behind-a-proxy.test"}
    heard = [
        await site.api("GET", "/v1/functions", headers=bearer),
        await site.api("GET", f"{prefix}/v1/functions?length=1"),
        await site.hook("/a"),
    ]
    assert [answer.status for answer in heard] == [200] * 3 and "Link" in heard[1].headers

    for wrong in (
        "",
        "Bearer",
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        f"Basic {TOKEN}",
        "Bearer é",
    ):
        heard.append(await site.api("GET", TASKS, headers={"Authorization": wrong}))
        assert (heard[-1].status, heard[-1].headers["WWW-Authenticate"]) == (401, "Bearer")
    for path, status in [
        ("/t/s3cret/v1/functions", 401),
        ("/nowhere", 401),
        (f"{prefix}/nowhere", 404),
        (f"{prefix}/v1/execution-id{prefix}", 404),
        (f"{prefix}/v1/executions/run/stub", 405),
    ]:
        heard.append(await site.request("GET", site.url + path))
        assert heard[-1].status == status
    for line in f"GET {prefix}/\x00 HTTP/1.1", f"GET {prefix}/{'x' * 9000} HTTP/1.1":
        heard.append(await raw(site.url, f"{line}\r\nHost: localhost\r\n\r\n".encode()))
        assert heard[-1][0] == 400
    assert "s3cret" not in repr(heard) + repr(log) + caplog.text


def test_a_health_probe_needs_no_token_and_opens_nothing_else():
    access = ApiAccess("127.0.0.1", TOKEN)
    access.admit("/healthz", {"Host": "api.example.test"})
    for path, headers in ("/metrics", {}), ("/healthz/", {}), ("/healthz", {"Content-Length": "9"}):
        with pytest.raises(HttpError, match="missing"):
            access.admit(path, headers)
