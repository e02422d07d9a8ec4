-- Create a top-level execution, or attach the sender to it if the same request created it before.
local new, source = step.new, step.source
if step.revision ~= batch.revision then return "stale" end

local execution = executions.find(new.id)
if execution then
  local request = execution.request
  if execution.id ~= new.id then request = debounce.request_of(new.id) end
  if not request or request ~= new.request then return "conflict" end
end
if not replies.accept(source) then return "taken" end
if execution then
  completion.await(execution, source, false, new.id)
  return "exists"
end

if new.debounce_key then
  local is_new
  execution, is_new = debounce.submit(new, source)
  if not is_new then
    completion.await(execution, source, false, new.request and new.id)
    return "merged"
  end
else
  execution = creation.create_root(new)
end
execution.invocation = source.invocation
execution.reply_to = source.reply_to
return "created"
