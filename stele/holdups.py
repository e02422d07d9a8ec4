"""Why work that is in line does not start: flow control, or no worker that can run it."""

from collections.abc import Collection

from broker.catalog import Catalog
from broker.functions import Function
from journal.globs import matches
from journal.queries import Backlog, Execution, WorkerReport


def limits_in_words(function: Function) -> str:
    parts = [f"{function.at_once:,} at once"] if function.at_once else []
    if rate := function.rate:
        parts.append(f"{rate.count:,} per {rate.per_ms / 1000:,.10g} s")
    if function.key_position is None:
        return " and ".join(parts)
    return f"{' and '.join(parts) or 'a turn'} for each {function.limit_key}"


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
    return x.phase == "queued" and not (x.kind == "workflow" and x.attempt)


def held(x: Execution, catalog: Catalog) -> str | None:
    return restraint(x.name, catalog) if is_starting(x) else None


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
