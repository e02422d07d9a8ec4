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
    """By its spelling alone, as a name may resolve to anything."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def name_in(authority: str) -> str | None:
    """The host of `host[:port]`, or nothing if it is not written so."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else None


class ApiAccess:
    """With a token, whoever has it. Without one, programs on this machine but no web page."""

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
        # A probe has no token. Nor has it a body, with which a stranger could fill our memory.
        has_body = headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers
        if path == HEALTH and not has_body:
            return None
        scheme, _, bearer = headers.get("Authorization", "").partition(" ")
        offers = [bearer.strip().encode(errors="replace")] if scheme.lower() == "bearer" else []
        if prefixed := _PREFIXED.match(path):
            offers.append(unquote_to_bytes(prefixed[1].encode(errors="replace")))
        if any(map(self.is_token, offers)):
            return None
        raise HttpError(
            401,
            "unauthorized",
            f"The token is {'wrong' if offers else 'missing'}. Send the server's {TOKEN_VARIABLE} "
            "as `Authorization: Bearer <token>`, or percent-encoded in the prefix /t/<token>.",
            {"WWW-Authenticate": "Bearer"},
        )

    @property
    def has_token(self) -> bool:
        return self._digest is not None

    def is_token(self, offer: bytes) -> bool:
        # Digests, so that the time taken gives away neither the token nor its length.
        return self._digest is not None and hmac.compare_digest(_digest(offer), self._digest)

    def sign(self, text: str) -> str:
        """What only those who have the token can make of this text."""
        assert self._digest is not None
        return hmac.new(self._digest, text.encode(), "sha256").hexdigest()


class WebhookAccess:
    """Anyone, as a webhook checks its own callers. But on loopback, no web page from elsewhere."""

    def __init__(self, host: str, allowed: Collection[str]) -> None:
        self._open = not is_loopback(host)
        self._allowed = {name_in(name) or name for name in allowed}

    def admit(self, headers: Mapping[str, str]) -> None:
        if not self._open:
            _refuse_web_pages(headers, self._allowed, "To let it in, name it with --allow-host.")


def without_token(path: str) -> str:
    return prefixed[2] if (prefixed := _PREFIXED.match(path)) else path


def _refuse_web_pages(headers: Mapping[str, str], allowed: Collection[str], mend: str) -> None:
    """A page can point a name of its own at loopback, or send a request across origins."""
    host, origin = headers.get("Host", ""), headers.get("Origin")
    name = name_in(host) or ""
    if not (is_loopback(name) or name in allowed):
        message = f"The Host {_shown(host)} is not a loopback address. {mend}"
        raise HttpError(403, "forbidden", message)
    if origin is None:  # as for an image or a frame, which only these headers give away
        embedded = headers.get("Sec-Fetch-Dest") != "document"
        foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if embedded and foreign and name not in allowed:
            raise HttpError(403, "forbidden", f"The request comes from another site's page. {mend}")
    elif (
        origin.lower() != f"http://{host.lower()}"
        and name_in(origin.partition("://")[2]) not in allowed
    ):
        message = f"The request comes from a web page at {_shown(origin)}. {mend}"
        raise HttpError(403, "forbidden", message)


def _shown(header: str) -> str:
    return quote(header.encode(errors="replace").decode())


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
