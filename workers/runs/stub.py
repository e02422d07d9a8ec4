"""Checks an answer that came before its stub did, now that the stub's type is known."""

import msgspec

from broker.executions.outcomes import check_answer
from broker.executions.rejection import Rejection
from broker.types import offloading
from journal.model.events import LogLine, to_text
from journal.model.transitions import EndAttempt, RejectEarlyAnswer
from workers.runs.run import BaseRun


class StubRun(BaseRun):
    """Ends a stub with its early answer, or rejects that answer if it has the wrong type."""

    async def perform(self) -> None:
        lease = self.lease
        registry = self.context.registry
        function = await registry.deployments.function(lease.created.function, lease.version)
        answer = msgspec.json.decode(lease.answer or "")["outcome"].encode()
        try:
            settings = registry.catalog.settings
            result = await offloading.check(len(answer), check_answer, function, answer, settings)
        except Rejection as rejection:
            step = RejectEarlyAnswer(id=lease.id, token=lease.token, outcome=rejection.outcome())
            step.logs = [
                to_text(LogLine("warn", f"An early answer was rejected. {rejection.message}"))
            ]
            self.shard.post(step)
        else:
            # Not handed to the workflow ahead of the commit: an earlier timer may come first.
            self.shard.post(EndAttempt(id=lease.id, token=lease.token, result=result))
