-- Create a top-level execution, or attach the sender to it if the same request created it before.
local new, source = step.new, step.source
if step.revision ~= batch.revision then return "stale" end

local execution = executions.find(new.id)
if execution and (not execution.request or execution.request ~= new.request) then
  return "conflict"
end
if not replies.accept(source) then return "taken" end
if execution then
  completion.await(execution, source)
  return "exists"
end

execution = creation.create_root(new)
execution.invocation = source.invocation
execution.reply_to = source.reply_to
return "created"
