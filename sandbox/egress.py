"""Outbound HTTP for guests. Slow to import, so it is loaded by the first `fetch`."""

import asyncio
import re
import socket
from collections.abc import Callable, Mapping, Sequence

import ada_url
import aiohttp
import yarl
from aiohttp.abc import ResolveResult
from msgspec import Struct

from sandbox import policy
from sandbox.policy import Denied, Reach, Rule, Target
from sandbox.web import Outgoing

LONGEST_HEADER, MOST_HEADERS = 64 << 10, 512

# The client frames the message itself, and a false Host could carry a secret to another site.
_NOT_FOR_GUESTS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


class Incoming(Struct, omit_defaults=True):
    status: int
    status_text: str
    headers: list[tuple[str, str]]
    text: str | None = None
    binary: bytes | None = None


class NetworkFault(Exception):
    pass


class BadRequest(Exception):
    pass


class _OutOfReach(OSError):
    pass


class _Resolver(aiohttp.ThreadedResolver):
    """The client dials only what this returns, so a name cannot change after it is judged."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._reach = reach

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if allowed := [it for it in found if policy.reach_needed(it["host"]) <= self._reach]:
            return allowed
        raise _OutOfReach


class Egress:
    def __init__(self) -> None:
        # One for each reach, so that no request reuses a connection that it could not have made.
        self._sessions: dict[Reach, aiohttp.ClientSession] = {}

    async def fetch(
        self,
        request: Outgoing,
        rules: Sequence[Rule],
        secrets: Mapping[str, tuple[str, str]],
        received: Callable[[int], None],
    ) -> Incoming:
        """`received` is told how much of the body there is so far, and may raise to stop it."""
        url, target = _parse(request)
        allowing = policy.matching(rules, target)
        reach = max(rule.pattern.reach for rule in allowing)
        is_address = url.host_type != ada_url.HostType.DEFAULT
        if is_address and policy.reach_needed(target.host.strip("[]")) > reach:
            raise _out_of_reach(target)

        filled = policy.Secrets(allowing, secrets)
        headers = _headers(request, filled)
        body = request.binary if request.text is None else request.text.encode()
        query = filled.in_query(url.search[1:])
        try:
            async with self._session(reach).request(
                target.method,
                yarl.URL(
                    f"{target.origin}{target.path}{'?' if query else ''}{query}", encoded=True
                ),
                headers=headers,
                data=body and filled.in_body(body, headers.get("content-type", "")),
                allow_redirects=False,
            ) as response:
                return await _read(response, received)
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            if isinstance(getattr(error, "os_error", None), _OutOfReach):
                raise _out_of_reach(target) from None
            raise NetworkFault(f"{target.method} {target.origin} failed: {_cause(error)}") from None

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def _session(self, reach: Reach) -> aiohttp.ClientSession:
        if reach not in self._sessions:
            self._sessions[reach] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, resolver=_Resolver(reach)),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),  # the attempt's time limit is the only one
                headers={"User-Agent": "stele", "Accept-Language": "en-US"},
                max_line_size=LONGEST_HEADER,
                max_field_size=LONGEST_HEADER,
                max_headers=MOST_HEADERS,
                skip_auto_headers=["Content-Type"],
            )
        return self._sessions[reach]


def _parse(request: Outgoing) -> tuple[ada_url.URL, Target]:
    try:
        url = ada_url.URL(request.url)
    except ValueError:
        raise BadRequest("fetch needs an absolute URL.") from None
    scheme = url.protocol[:-1]
    if scheme not in policy.DEFAULT_PORTS:
        raise BadRequest("fetch takes only http: and https: URLs.")
    if url.username or url.password:
        raise BadRequest("A URL cannot hold credentials. Send an Authorization header.")
    if not _TOKEN.fullmatch(request.method) or request.method.upper() in ("CONNECT", "TRACE"):
        raise BadRequest("That HTTP method cannot be used.")
    port = int(url.port or policy.DEFAULT_PORTS[scheme])
    # The client sends every method in capitals, so that is the form to judge.
    return url, Target(request.method.upper(), scheme, url.hostname, port, url.pathname)


def _headers(request: Outgoing, secrets: policy.Secrets) -> dict[str, str]:
    headers = {}
    for name, value in request.headers:
        value = secrets.in_header(value)
        if not _TOKEN.fullmatch(name) or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise BadRequest(f"The header {name!r}, or a secret in it, has a control character.")
        if name.lower() not in _NOT_FOR_GUESTS:
            headers[name.lower()] = value
    return headers


async def _read(response: aiohttp.ClientResponse, received: Callable[[int], None]) -> Incoming:
    body = bytearray()
    async for chunk in response.content.iter_any():
        received(len(body) + len(chunk))
        body += chunk
    headers = [(name.decode("latin-1"), v.decode("latin-1")) for name, v in response.raw_headers]
    reason = (response.reason or "").encode(errors="replace").decode()
    try:  # text crosses into the guest far more cheaply than bytes do
        return Incoming(response.status, reason, headers, text=body.decode())
    except UnicodeDecodeError:
        return Incoming(response.status, reason, headers, binary=bytes(body))


def _out_of_reach(target: Target) -> Denied:
    return Denied(
        f"{target.method} {target.origin} was refused, as it leads to a private, loopback or "
        f"link-local address that a wildcard does not reach. To allow it, add "
        f"{policy.rule_to_add(target)}."
    )


def _cause(error: Exception) -> str:
    """In our own words: the client's messages can quote the URL, with secrets in it."""
    if isinstance(error, aiohttp.ClientConnectorDNSError | UnicodeError):
        return "the host's name was not found."
    if isinstance(error, aiohttp.ClientSSLError):
        cause = getattr(error.__cause__, "verify_message", None) or "the handshake failed"
        return f"TLS: {cause.rstrip('.')}."
    if isinstance(error, aiohttp.ClientConnectorError):
        return "the connection was refused, or the host cannot be reached."
    if isinstance(error, aiohttp.ClientResponseError):
        return "the reply is not valid HTTP, or has over 512 headers or one of over 64 KiB."
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the body was cut short, or is not encoded as it says."
    return "the connection was closed before the reply was complete."
