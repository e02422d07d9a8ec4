"""Who may use a port. These are decisions only: nothing here touches a socket."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection, Mapping
from urllib.parse import unquote_to_bytes

from stele.server.http.errors import HttpError
from stele_core.errors import SteleError
from stele_core.text import quote

TOKEN_VARIABLE = "STELE_API_TOKEN"
HEALTH = "/healthz"

_AUTHORITY = re.compile(r"(?:([a-z0-9_.-]+)|\[([0-9a-f:.]+)\])(?::[0-9]{1,5})?")
_PREFIXED = re.compile(r"/t/([^/]*)(.*)", re.S)


def is_loopback(host: str) -> bool:
    """Whether a host is written as loopback. Names are not resolved, as DNS can say anything."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def host_of(authority: str) -> str | None:
    """Return the host of `host[:port]`, or None if the text has another form."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else None


class ApiAccess:
    """Decides who may use the API port.

    With a token, anyone who has it may. Without one, programs on this machine may, but other sites'
    web pages may not.
    """

    def __init__(self, host: str, token: str | None) -> None:
        if not token and not is_loopback(host):
            raise SteleError(
                "token_needed",
                f"Other machines could reach the API on {quote(host)}, so it needs a token. Set "
                f"{TOKEN_VARIABLE} to a long random text, or leave out --host.",
            )
        if token and not re.fullmatch(r"[!-~]+", token):
            raise SteleError(
                "bad_token",
                f"{TOKEN_VARIABLE} cannot be sent in a header. Use printable ASCII with no spaces.",
            )
        self._digest = _digest(token.encode()) if token else None

    def admit(self, path: str, headers: Mapping[str, str]) -> None:
        if self._digest is None:
            return _refuse_web_pages(headers, (), f"To be reached so, set {TOKEN_VARIABLE}.")
        # Health probes need no token, unless they have a body that could fill memory.
        has_body = headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers
        if path == HEALTH and not has_body:
            return None
        scheme, _, bearer = headers.get("Authorization", "").partition(" ")
        tokens = [bearer.strip().encode(errors="replace")] if scheme.lower() == "bearer" else []
        if prefixed := _PREFIXED.match(path):
            tokens.append(unquote_to_bytes(prefixed[1].encode(errors="replace")))
        if any(map(self.is_token, tokens)):
            return None
        raise HttpError(
            401,
            "unauthorized",
            f"The token is {'wrong' if tokens else 'missing'}. Send the server's {TOKEN_VARIABLE} "
            "as `Authorization: Bearer <token>`, or percent-encoded in the prefix /t/<token>.",
            {"WWW-Authenticate": "Bearer"},
        )

    @property
    def has_token(self) -> bool:
        return self._digest is not None

    def is_token(self, candidate: bytes) -> bool:
        # Digests, so that the time taken gives away neither the token nor its length.
        return self._digest is not None and hmac.compare_digest(_digest(candidate), self._digest)

    def sign(self, text: str) -> str:
        """Return an HMAC of the text, keyed by the token."""
        assert self._digest is not None
        return hmac.new(self._digest, text.encode(), "sha256").hexdigest()


class WebhookAccess:
    """Decides who may use the webhook port.

    Anyone may, as a webhook checks its own callers. On loopback, other sites' pages may not.
    """

    def __init__(self, host: str, allowed: Collection[str]) -> None:
        self._open = not is_loopback(host)
        self._allowed = {host_of(name) or name for name in allowed}

    def admit(self, headers: Mapping[str, str]) -> None:
        if not self._open:
            _refuse_web_pages(headers, self._allowed, "To let it in, name it with --allow-host.")


def without_token(path: str) -> str:
    return prefixed[2] if (prefixed := _PREFIXED.match(path)) else path


def _refuse_web_pages(headers: Mapping[str, str], allowed: Collection[str], advice: str) -> None:
    """Refuse DNS rebinding, and cross-origin requests from a browser."""
    host = headers.get("Host", "")
    origin = headers.get("Origin")
    name = host_of(host) or ""
    if not (is_loopback(name) or name in allowed):
        message = f"The Host {_quote_header(host)} is not a loopback address. {advice}"
        raise HttpError(403, "forbidden", message)
    if origin is None:  # as for an image or a frame, which only these headers give away
        embedded = headers.get("Sec-Fetch-Dest") != "document"
        foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if embedded and foreign and name not in allowed:
            raise HttpError(
                403, "forbidden", f"The request comes from another site's page. {advice}"
            )
    elif (
        origin.lower() != f"http://{host.lower()}"
        and host_of(origin.partition("://")[2]) not in allowed
    ):
        message = f"The request comes from a web page at {_quote_header(origin)}. {advice}"
        raise HttpError(403, "forbidden", message)


def _quote_header(header: str) -> str:
    return quote(header.encode(errors="replace").decode())


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
