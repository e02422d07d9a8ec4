-- Reply to a request that only reads. Asking about an unknown id leaves no rejected entry.
local source = step.source
if step.id and not step.name then
  -- It may have been created since it was looked for, or be about to be.
  if executions.find(step.id) or replies.missing(source) == "again" then return "again" end
end
if not replies.accept(source) then return "taken" end
replies.send(source, step.id, step.name, step.outcome, ',"action":"' .. step.action .. '"')
return "reported"
