"""Which browsers may see the pages and send their forms. Nothing is stored.

A session is a cookie with its own end, signed with the token. It opens the pages, and not the API.
"""

import hmac
import re
import time
import zlib

from aiohttp import web

from stele.server.api.request import ApiRequest, Routes
from stele.server.http.access import TOKEN_VARIABLE, ApiAccess
from stele.server.http.errors import HttpError
from stele.server.ui.rendering import redirect

COOKIE = "stele-session-"
SESSION_SECONDS = 12 * 3600
SIGN_IN = "/sign-in"
MAX_SIGN_IN_LENGTH = 32 << 10

_PAGE = re.compile(r"[a-z]*(\?[!-~]*)?")


class Sessions:
    def __init__(self, access: ApiAccess) -> None:
        self._access = access

    def routes(self) -> Routes:
        return {f"POST {SIGN_IN}?next": self._sign_in, "POST /sign-out": self._sign_out}

    def admit(self, request: web.BaseRequest) -> None:
        if request.method == "POST":
            _require_own_page(request)
        if request.path == SIGN_IN and self._access.has_token:
            if not 0 < (request.content_length or 0) <= MAX_SIGN_IN_LENGTH:
                raise HttpError(400, "invalid_request", "That is not the sign-in form. Reload it.")
        elif not self.is_signed_in(request):
            self._access.admit(request.path, request.headers)

    def is_signed_in(self, request: web.BaseRequest) -> bool:
        # Not `request.cookies`: a page on another port can add one of our name, or one that the
        # parser trips on.
        cookie = rf"{_name(request)}=([0-9]{{1,12}})\.([0-9a-f]{{64}})"
        return self._access.has_token and any(
            int(ends) > time.time() and hmac.compare_digest(signature, self._signature(ends))
            for ends, signature in re.findall(
                cookie, ";".join(request.headers.getall("Cookie", ()))
            )
        )

    async def _sign_in(self, call: ApiRequest) -> web.Response:
        if not self._access.is_token(call.form().get("token", "").strip().encode()):
            raise HttpError(401, "wrong_token", f"That is not this server's {TOKEN_VARIABLE}.")
        ends, response = str(int(time.time()) + SESSION_SECONDS), redirect(wanted(call.request))
        _set_cookie(call, response, f"{ends}.{self._signature(ends)}", SESSION_SECONDS)
        return response

    async def _sign_out(self, call: ApiRequest) -> web.Response:
        _set_cookie(call, response := redirect(""), "", 0)
        return response

    def _signature(self, ends: str) -> str:
        return self._access.sign(f"session until {ends}")


def wanted(request: web.BaseRequest) -> str:
    """The page to go on to after signing in, which is never another site's."""
    page = request.rel_url.raw_path_qs[1:] if request.method == "GET" else request.query.get("next")
    return page if page and _PAGE.fullmatch(page) else ""


def _require_own_page(request: web.BaseRequest) -> None:
    """SameSite is not enough, as another port of this host is the same site."""
    headers = request.headers
    if "Sec-Fetch-Site" in headers:  # which holds whatever a proxy does to Host
        own = headers["Sec-Fetch-Site"] == "same-origin"
    else:  # browsers send that only to loopback and over TLS
        host = headers.get("Host", "").lower()
        own = headers.get("Origin", "").lower() in (f"http://{host}", f"https://{host}")
    if not own:
        raise HttpError(
            403,
            "forbidden",
            "This form did not come from one of Stele's own pages, so nothing was done. "
            "A proxy without TLS must pass the Host header on.",
        )


def _name(request: web.BaseRequest) -> str:
    """One for each port, or two servers on a host would sign each other's users out."""
    return f"{COOKIE}{zlib.crc32(request.headers.get('Host', '').encode(errors='replace')):08x}"


def _set_cookie(call: ApiRequest, response: web.Response, value: str, seconds: int) -> None:
    over_tls = call.request.headers.get("Origin", "").startswith("https:")
    response.set_cookie(
        _name(call.request),
        value,
        max_age=seconds,
        httponly=True,
        samesite="Strict",
        secure=over_tls,
    )
