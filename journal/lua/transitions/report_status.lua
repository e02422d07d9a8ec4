-- Reply with an execution's status. Asking about an unknown id leaves no rejected entry.
local source = step.source
if not step.name then
  -- It may have been created since it was looked for, or be about to be.
  if executions.find(step.id) or replies.missing(source) == "again" then return "again" end
end
if not replies.accept(source) then return "taken" end
replies.send(source, step.id, step.name, step.outcome, ',"action":"status"')
return "reported"
