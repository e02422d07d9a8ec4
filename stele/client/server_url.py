"""Finds the address of the HTTP API."""

import os
from urllib.parse import unquote, urlsplit

DEFAULT_URL = "http://127.0.0.1:3000"


def find_server(url: str | None) -> tuple[str, str | None]:
    """Returns the API's root, which errors and links may show, and the token in any /t/<token>."""
    url = url or os.environ.get("STELE_URL") or os.environ.get("ORRERY_URL")
    try:
        parts = urlsplit(url or DEFAULT_URL)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username is not None or parts.query or parts.fragment:
        raise ValueError(f"The server's address must look like {DEFAULT_URL}. Correct STELE_URL.")
    path, _, token = parts.path.rstrip("/").partition("/t/")
    return f"{parts.scheme}://{parts.netloc}{path}", unquote(token) or None
