"""Builds the run that follows one whose code has asked to continue as new."""

import contextlib

import msgspec
from msgspec import Raw, Struct

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from broker.executions import outcomes
from broker.executions.admission import admit
from broker.executions.rejection import Rejection
from broker.types import offloading
from journal.model.events import Outcome
from journal.model.transitions import NewExecution


class _Continued(Struct):
    continued: Raw  # the next run's params


def outcome_for(params: Raw) -> Outcome:
    """Returns what a run that will continue records while its children are closed."""
    return Outcome("continued", msgspec.json.encode(_Continued(params)).decode())


async def next_run(
    catalog: Catalog, function: Function, id: str, outcome: Outcome
) -> NewExecution | Outcome:
    """Returns the next run or, if its params are refused, the failure that ends this one."""
    params = msgspec.json.decode(outcome.json, type=_Continued).continued
    try:
        return await offloading.check(len(params), _admit, catalog, function, id, params)
    except Rejection as rejection:
        reason = f"It cannot continue as new. {rejection.message}"
        if rejection.code == "too_large":
            return outcomes.failure(function, "value_too_large", reason)
        return outcomes.failure(function, "uncategorized", reason)


def _admit(catalog: Catalog, function: Function, id: str, params: Raw) -> NewExecution:
    """Puts the run on the newest code, unless that does not take these params."""
    newest = catalog.functions.get(function.name, function)
    if newest.kind == "workflow" and newest.is_published and newest.version != function.version:
        with contextlib.suppress(Rejection):
            return admit(catalog, newest, id, params)
    return admit(catalog, function, id, params)
