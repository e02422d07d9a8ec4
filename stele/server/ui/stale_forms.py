"""Each form names what its page showed, and is refused if that has changed since.

A form's query holds a *mark* of the thing that it acts on. An action changes the mark, or has no
further effect when it is repeated. So a form that is sent twice acts once, on any server.
"""

import hashlib

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from broker.executions.rejection import Rejection
from journal.read.queries import Execution
from stele.server.api.request import ApiRequest


def run_mark(x: Execution) -> str:
    """Changes when the execution is retried, or when its id is used again."""
    return f"{x.created}-{x.retried or 0}"


def pause_mark(x: Execution) -> str:
    """Changes each time that the execution is paused, too."""
    return f"{run_mark(x)}-{x.pauses}"


def catalog_mark(catalog: Catalog) -> str:
    return str(catalog.revision)


def signature_mark(function: Function) -> str:
    return hashlib.sha256(str(function).encode()).hexdigest()[:12]


def require_seen(call: ApiRequest, mark: str, subject: str) -> None:
    """Refuse a form whose page showed another mark. A request that no page made has none."""
    if call.text("seen") not in ("", mark):
        raise Rejection(
            "conflict",
            f"{subject} has changed since the page was drawn, so nothing was done. "
            "Look at it again first.",
        )


MARKS = {it.__name__: it for it in (run_mark, pause_mark, catalog_mark, signature_mark)}
