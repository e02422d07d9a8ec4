-- Have an execution's outcome sent to a reply list, now or when it ends.
local execution = executions.find(step.id)
if not execution then return replies.missing(step.source) end
if not replies.accept(step.source) then return "taken" end
completion.await(execution, step.source, true, step.id)
return "watching"
