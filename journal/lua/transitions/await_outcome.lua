-- Have an execution's outcome sent to a reply list, now or when it ends.
local x = execution.find(step.id)
if not x then return replies.missing(step.source) end
if not replies.accept(step.source) then return "taken" end
ending.await(x, step.source, true)
return "watching"
