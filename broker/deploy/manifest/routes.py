"""Reads a webhook's routes."""

import re

from broker.catalog.definitions import Route
from broker.deploy.manifest.tables import Table
from stele_core.text import quote

_PATH = re.compile(r"|(/[^/*?#\s]*)*(/\*)?")


def is_route_path(text: str) -> bool:
    return bool(_PATH.fullmatch(text)) and not re.search(r":(/|$)", text)


def read_routes(table: Table) -> list[Route]:
    items = table.get("routes", list)
    if not items:
        table.problem("routes", 'List at least one, as in routes = ["/orders/:id"].')
    routes = []
    for number, item in enumerate(items or [], 1):
        methods = []
        if isinstance(item, dict):
            inner = table.nested(item, f"routes[{number}]")
            item = inner.require("route", "/orders") or ""
            methods = inner.strings("methods")
        if not isinstance(item, str) or not is_route_path(item):
            table.problem(
                "routes",
                f"{quote(item)} must look like /cart, /cart/:id or /files/*, with no query.",
            )
        else:
            routes.append(Route(path=item, methods=[method.upper() for method in methods]))
    return routes
