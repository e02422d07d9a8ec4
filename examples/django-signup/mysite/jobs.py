"""The Stele app, which every Django app's `jobs.py` adds its functions to."""

from collections.abc import Iterator

from django.db import close_old_connections

import stele

app = stele.App("mysite")


@app.middleware
def fresh_connections() -> Iterator[None]:
    """Drop connections that are broken or too old, as Django does around each request."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()
