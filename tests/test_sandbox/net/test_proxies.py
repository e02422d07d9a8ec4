"""fetch through the worker's proxy, which here is a server on loopback that dials nothing."""

import asyncio
import base64
import socket

import aiohttp
import pytest

from sandbox.net.policy import Target
from sandbox.net.proxies import Proxies
from tests.support.apps import activity
from tests.support.fetch import fetcher
from tests.support.redis_server import free_port

TOKEN = base64.b64encode(b"ada:hunter@2").decode()
DENIED = {"err": "ErrorCode::HttpRequestDenied"}


class MockProxy:
    """Answers each request with its own head. In a tunnel, it reads the first packet and stops."""

    def __init__(self):
        self.status, self.heads, self.tunnelled = 200, [], []

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.heads.append(head.decode())
        if head.startswith(b"CONNECT") and self.status == 200:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.tunnelled.append(await reader.read(1 << 16))
        else:
            writer.write(b"HTTP/1.1 %d Said\r\nConnection: close\r\n\r\n%b" % (self.status, head))
        writer.close()


@pytest.fixture
async def proxy():
    proxy = MockProxy()
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listener:
        proxy.url = f"http://ada:hunter%402@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield proxy


@pytest.fixture
def names(monkeypatch):
    """The worker's whole DNS."""
    known = {"api.corp.test": "192.0.2.7", "local.corp.test": "127.0.0.1"}

    async def resolve(_, host, port=0, family=0):
        if host not in known:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [{"hostname": host, "host": known[host], "port": port, "family": socket.AF_INET}]

    monkeypatch.setattr(aiohttp.ThreadedResolver, "resolve", resolve)


def allow(*patterns):
    return [{"pattern": pattern, "methods": "*"} for pattern in patterns]


@pytest.mark.parametrize(
    ("exempt", "host", "is_direct"),
    [
        ("", "localhost", False),
        ("*", "a.test", True),
        ("b.test, A.test", "a.test", True),
        ("a.test", "api.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "data.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("2.3", "10.1.2.3", False),
        ("::1", "[::1]", True),
        ("[::1]:443", "[::1]", True),
    ],
)
def test_no_proxy_exempts_domains_addresses_and_networks(exempt, host, is_direct):
    proxies = Proxies({"HTTPS_PROXY": "proxy.test:3128", "no_proxy": exempt})
    assert (proxies.choose(Target("GET", "https", host, 443, "/")) is None) == is_direct


def test_each_scheme_has_its_own_variable_and_lower_case_wins():
    proxies = Proxies({"http_proxy": "lower.test", "HTTP_PROXY": "upper.test"})
    assert proxies.choose(Target("GET", "http", "a.test", 80, "/")).url == "http://lower.test"
    assert proxies.choose(Target("GET", "https", "a.test", 443, "/")) is None


async def test_requests_go_through_the_proxy_whose_credentials_stay_hidden(
    engine, server, proxy, names, log
):
    env = {"http_proxy": proxy.url, "HTTPS_PROXY": proxy.url, "NO_PROXY": "127.0.0.1"}
    peek = activity("peek", "() => process.env.HTTPS_PROXY", env_vars=["HTTPS_PROXY"])
    await engine.start(fetcher(allow("*://shop.test", server.url)), peek, env=env)

    plain = await engine.call("get", "http://shop.test/a?b", None)
    assert plain["ok"][1].startswith("GET http://shop.test/a?b HTTP/1.1")
    secure = await engine.call("get", "https://shop.test/a", {"method": "POST"})
    assert proxy.heads[1].startswith("CONNECT shop.test:443 ") and proxy.tunnelled
    assert all(f"Basic {TOKEN}" in head for head in proxy.heads)

    assert await engine.call("get", server.url, None) == {"ok": [200, "ok"]}
    assert len(proxy.heads) == 2 and "proxy-authorization" not in server.seen[0].headers

    proxy.status = 407
    refused = [await engine.call("get", f"{each}://shop.test", None) for each in ("http", "https")]
    assert "password in http_proxy" in refused[0]["err"]
    assert "password in HTTPS_PROXY" in refused[1]["err"]
    visible = f"{plain} {secure} {refused} {await engine.call('peek')} {log} {await engine.dump()}"
    assert "hunter" not in visible and TOKEN not in visible


async def test_host_and_address_rules_hold_through_the_proxy(engine, proxy, names):
    env = {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url}
    await engine.start(fetcher(allow("*://*.corp.test", "*://127.*")), env=env)
    for url in "https://other.test", "https://local.corp.test", "http://127.0.0.1":
        assert await engine.call("get", url, None) == DENIED
    assert await engine.call("get", "http://api.corp.test", None, id="run") == DENIED
    assert "Use https" in (await engine.logs())[0]
    unknown = await engine.call("get", "https://unknown.corp.test", None)
    assert 'pattern = "https://unknown.corp.test"' in unknown["err"]
    assert proxy.heads == []

    # The proxy is given the address that was judged, and TLS still asks for the name.
    await engine.call("get", "https://api.corp.test", {"method": "POST"})
    assert proxy.heads[0].startswith("CONNECT 192.0.2.7:443 ")
    assert b"api.corp.test" in proxy.tunnelled[0]


async def test_an_unusable_proxy_is_named_and_never_bypassed(engine, server):
    env = {
        "HTTP_PROXY": "socks5://ada:hunter2@127.0.0.1:1080",
        "HTTPS_PROXY": f"127.0.0.1:{free_port()}",
    }
    await engine.start(fetcher(allow("*://127.0.0.1:*")), env=env)
    message = (await engine.call("get", server.url, None))["err"]
    assert "HTTP_PROXY is not an http: or https: URL" in message and "hunter2" not in message
    outcome = await engine.call("get", f"https://127.0.0.1:{server.port}", None)
    assert "HTTPS_PROXY cannot be reached" in outcome["err"]
    assert server.connections == 0
