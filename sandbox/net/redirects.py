"""Makes the request that follows a redirect. The host rules judge it as they do any other."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, unquote_plus

import ada_url
import msgspec

from sandbox.js.web_services import Outgoing

STATUSES = (301, 302, 303, 307, 308)
MAX_HOPS = 20

_BODY_HEADERS = {"content-type", "content-encoding", "content-language", "content-location"}
_CREDENTIAL_HEADER = re.compile(r"auth|cookie|credential|key$|password|secret|session|token")

Secrets = Mapping[str, tuple[str, str]]  # a name -> its placeholder and its value


class BadRedirect(Exception):
    """A redirect cannot be followed."""


def follow(request: Outgoing, status: int, location: str, secrets: Secrets) -> Outgoing:
    """Returns the next request. One for another origin has no secret or credential in it."""
    try:
        # Each character of a header is a byte, and a URL's bytes are UTF-8.
        target = location.encode("latin-1").decode(errors="replace")
        url = ada_url.URL(ada_url.join_url(request.url, target))
    except ValueError:
        raise BadRedirect(f"fetch got a redirect ({status}) whose Location is not a URL.") from None
    following = msgspec.structs.replace(request, url=url.href)

    is_post = request.method.upper() == "POST"
    if (status == 303 and request.method.upper() != "HEAD") or (status in (301, 302) and is_post):
        following.method = "GET"
        following.text = None
        following.binary = None
        following.headers = [
            header for header in request.headers if header[0].lower() not in _BODY_HEADERS
        ]
    if url.origin == ada_url.URL(request.url).origin:
        return following

    following.headers = [
        (name, value)
        for name, value in following.headers
        if not _CREDENTIAL_HEADER.search(name.lower()) and not _secret_in(value, secrets)
    ]
    body = following.text or (following.binary or b"").decode(errors="replace")
    for place, text in ("URL", url.href), ("body", body):
        if name := _secret_in(text, secrets):
            raise BadRedirect(
                f"fetch got a redirect ({status}) to another origin, and did not follow it, as "
                f"the request's {place} would carry the secret {name} there."
            )
    return following


def _secret_in(text: str, secrets: Secrets) -> str | None:
    """The name of a secret whose placeholder or value is in the text, perhaps escaped."""
    for name, (placeholder, value) in secrets.items():
        in_json = msgspec.json.encode(value).decode()[1:-1]
        if placeholder in text:
            return name
        if value and (in_json in text or value in text):
            return name
        if value and (value in unquote(text) or value in unquote_plus(text)):
            return name
    return None
