-- Say whether an execution could be cancelled. This writes nothing, so it may run on format 2.
local execution = executions.peek(step.id)
if not execution then return "unknown" end
return cancellation.refusal(execution, step.force) or "cancellable"
