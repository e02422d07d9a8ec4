"""Why work that is in line does not start: flow control, or no worker that can run it."""

from collections.abc import Collection

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from journal.read.queries import Backlog, Execution, Queries, WorkerReport
from stele.views import steps
from stele_core.globs import matches

MAX_LOOKED_AT = 100  # workflows of one tree
_WAITING_FOR_STEPS = "waiting", "cancelling"


def limits_in_words(function: Function) -> str:
    parts = [f"{function.at_once:,} at once"] if function.at_once else []
    if rate := function.rate:
        parts.append(f"{rate.count:,} per {rate.per_ms / 1000:,.10g} s")
    words = " and ".join(parts)
    if function.key_position is not None:
        words = f"{words or 'a turn'} for each {function.limit_key}"
    return f"{words} on each shard" if parts and function.limit_per_shard else words


def restraint(name: str, catalog: Catalog) -> str | None:
    """What keeps a function's work from starting even when a worker has room."""
    if name in catalog.paused:
        return "paused until `stele functions resume`"
    deployed = catalog.functions.get(name)
    if deployed and (deployed.at_once or deployed.rate):
        return f"limited to {limits_in_words(deployed)}"
    return None


def is_starting(x: Execution) -> bool:
    """Flow control is only over starts, so a workflow that has begun is free of it."""
    return x.phase == "queued" and not x.has_begun


def held(x: Execution, catalog: Catalog) -> str | None:
    return restraint(x.name, catalog) if is_starting(x) else None


async def held_in_tree(read: Queries, x: Execution, catalog: Catalog) -> dict[str, str]:
    """Return, by function, what holds back an execution or the steps under it."""
    if x.state == "finished":
        return {}
    if not any(restraint(name, catalog) for name in {*catalog.functions, *catalog.paused}):
        return {}
    found: dict[str, str] = {}
    waiting = [x]
    for _ in range(MAX_LOOKED_AT):
        if not waiting:
            break
        x = waiting.pop()
        if why := held(x, catalog):
            found[x.name] = why
        elif x.phase in _WAITING_FOR_STEPS and x.kind == "workflow":
            opened = await steps.unfinished(read, x.id)
            children = [it for it in opened if isinstance(it, Execution)]
            found |= {it.name: why for it in children if (why := held(it, catalog))}
            workflows = (it for it in children if it.kind == "workflow")
            waiting += [it for it in workflows if it.phase in _WAITING_FOR_STEPS]
    return found


def unrunnable(
    functions: Collection[Function], backlogs: list[Backlog], workers: list[WorkerReport]
) -> dict[str, str]:
    """The functions that no worker can run, and why."""
    elsewhere = {f.name for f in functions if f.kind in ("stub", "external", "webhook")}
    names = ({f.name for f in functions} | {b.function for b in backlogs}) - elsewhere
    return {name: why for name in sorted(names) if (why := why_nobody_runs(name, workers))}


def why_nobody_runs(function: str, workers: list[WorkerReport]) -> str | None:
    if not workers:
        return "no worker is running"
    willing = [worker for worker in workers if matches(worker.only, function)]
    if not willing:
        return "no worker's --only matches it"
    if any(function not in worker.lacks for worker in willing):
        return None
    fewest = min((worker.lacks[function] for worker in willing), key=len)
    return f"no worker has {', '.join(fewest)}"
