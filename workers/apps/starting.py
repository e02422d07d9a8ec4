"""Imports the apps that --app names, each in processes of its own."""

import os
from collections.abc import Sequence

from broker.apps.stored_modules import KEY_VARIABLE
from sandbox.process.app import DEFAULT_MAX_MEMORY, AppProcesses
from stele_core.logs import log
from workers.context import WorkerContext


def app_variables() -> dict[str, str]:
    """Return an app's environment. It lacks the key, which error reporters would send away."""
    return {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}


async def start_apps(
    context: WorkerContext,
    url: str,
    targets: Sequence[str],
    concurrency: int,
    max_memory: int | None,
) -> None:
    """Start each app and publish it. Raises with the app's own traceback if it does not import."""
    variables = app_variables()
    variables["STELE_REDIS_URL"] = url  # so that an activity can start functions
    for target in dict.fromkeys(targets):
        processes = await AppProcesses.start(
            target,
            concurrency=concurrency,
            max_memory=max_memory or DEFAULT_MAX_MEMORY,
            budget=context.sandbox.budget,
            variables=variables,
        )
        try:
            context.apps.add(processes)
        except BaseException:
            await processes.close()
            raise
    # This can take seconds, and others unlist a version whose worker is slow to report.
    await context.sandbox.warm()
    await context.apps.publish()
    for app in context.apps.by_name.values():
        log.info("Serving an app", app=app.name, version=app.version, functions=len(app.functions))
        if app.runner.workflow_sources and not context.apps.key:
            log.warning(
                f"{KEY_VARIABLE} is not set, so this worker stores no source. A run that does not "
                "replay on new code will be held. Give every worker the same secret value",
                app=app.name,
            )
