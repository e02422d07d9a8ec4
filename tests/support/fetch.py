"""An activity that calls `fetch`."""

from tests.support.apps import activity

GET = "async (url, init) => { const r = await fetch(url, init); return [r.status, await r.text()] }"


def fetcher(allowed, code=GET, **keys):
    return activity(
        "get", code, "url: string; init: json", allowed_host=allowed, **{"max_retries": 0} | keys
    )
