"""The Stele app, which every Django app's `jobs.py` adds its functions to."""

from collections.abc import Iterator

from django.db import connections

import stele

app = stele.App("mysite")


def close_stale_connections() -> None:
    for connection in connections.all(initialized_only=True):
        # Django's close_old_connections() would also close the transaction of a TestCase.
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()


@app.middleware
def fresh_connections() -> Iterator[None]:
    """Drop connections that are broken or too old, as Django does around each request."""
    close_stale_connections()
    try:
        yield
    finally:
        close_stale_connections()
