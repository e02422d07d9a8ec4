"""From a template to a response.

Every page is at the top level and every link is relative, so a proxy may add a prefix. Ids go in
the query, as a browser would resolve a path's `..` however it was encoded.
"""

from urllib.parse import urlencode

import jinja2
from aiohttp import web

from stele.server.ui import formats, stale_forms

SIGNED_IN = web.RequestKey("signed_in", bool)
NAMESPACE = web.RequestKey("namespace", str)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form's Origin would be null
    "Cache-Control": "no-store",
}

# Any page shows the notice that this query key names. It is never text, which anyone could forge.
NOTICE_KEY = "done"
_NOTICES = {
    "started": "Started.",
    "repeated": "It had already been started, so nothing new was.",
    "cancelled": "Cancelled. Whatever is running is being stopped.",
    "paused": "Paused.",
    "resumed": "Resumed.",
    "retried": "Retried.",
    "copied": "This is a fresh copy, run from the start.",
    "answered": "Answered.",
    "completed": "Completed.",
    "messaged": "Sent. If its value does not fit, the log will say so.",
    "approved": "Approved.",
    "upgraded": "The new code is admitted.",
    "revoked": "Revoked.",
    "sent": "Sent again. If it is rejected again, it comes back to this list.",
    "deleted": "Deleted.",
    "dropped": "Dropped.",
}


def link(page: str, /, **query: object) -> str:
    """Return a relative URL, leaving out empty query values."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{page}?{given}" if given else page


def redirect(page: str, /, **query: object) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": f"./{link(page, **query)}"})


def page(
    request: web.BaseRequest, template: str, status: int = 200, /, **context: object
) -> web.Response:
    text = _templates.get_template(f"{template}.html").render(
        context,
        signed_in=request.get(SIGNED_IN, False),
        engine_namespace=request.get(NAMESPACE, ""),
        notice=_NOTICES.get(request.query.get(NOTICE_KEY, ""), ""),
    )
    body = text.encode(errors="replace")
    return web.Response(
        body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
    )


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("stele.server.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["link"] = link
_templates.filters |= formats.FILTERS | stale_forms.MARKS
