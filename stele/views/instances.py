"""A run of a process, as Orrery's protocol shows it."""

import zlib

import msgspec
from msgspec import Raw

from broker.catalog.definitions import PROCESS
from broker.executions.rejection import Rejection
from broker.processes.progress import Progress, decode_progress
from broker.processes.variables import BUSINESS_KEY, START
from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from stele.views.records import View
from stele_core.text import moment, quote

_ENDINGS = {"ok": "COMPLETED", "cancelled": "CANCELLED"}


async def instance(read: Queries, id: str) -> View:
    run = await read.execution(id)
    if run is None or not run.name.startswith(PROCESS):
        raise Rejection("INSTANCE_NOT_FOUND", f"No run of a process has the id {quote(id, 400)}.")
    state = await read.state(run.id)
    progress = decode_progress(state) if state else await _before_start(read, run.id)
    status = _status(run, progress)
    failure = progress.failed if status == "FAILED" else None
    return {
        "id": run.id,
        "process_definition_id": run.name.removeprefix(PROCESS),
        "process_definition_version": zlib.crc32(run.version.encode()) >> 1,
        "state": status,
        "variables": progress.variables,
        "active_element_ids": [] if run.state == "finished" else list(progress.active),
        "business_key": progress.business_key,
        "created_at": moment(run.created),
        "ended_at": moment(run.ended) if run.state == "finished" and run.ended else None,
        "error_message": await _error(read, run.id) if status == "FAILED" else None,
        "failed_at_element_id": failure and failure.element,
    }


def _status(run: ExecutionState, progress: Progress) -> str:
    if run.state == "finished":
        return _ENDINGS.get(run.outcome or "", "FAILED")
    if run.phase == "waiting" and len(progress.waiting) == 1 and progress.waiting != ["call"]:
        return f"WAITING_FOR_{progress.waiting[0].upper()}"
    return "RUNNING"


async def _before_start(read: Queries, id: str) -> Progress:
    (created,) = await read.created([id])
    (variables,) = msgspec.json.decode(created.params if created else b"[{}]")
    variables.pop(START, None)
    business_key = variables.pop(BUSINESS_KEY, None)
    return Progress(business_key=business_key, variables=Raw(msgspec.json.encode(variables)))


async def _error(read: Queries, id: str) -> str:
    outcome = msgspec.json.decode(await read.outcome(id) or b"{}")
    return str(outcome.get("execution_failed", {}).get("reason") or outcome.get("err"))
