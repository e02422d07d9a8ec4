-- Start a top-level execution, or attach the sender to the same one started before.
local new, source = step.new, step.source
if step.revision ~= batch.revision then return "stale" end

local x = execution.find(new.id)
if x and (not x.request or x.request ~= new.request) then return "conflict" end
if not replies.accept(source) then return "taken" end
if x then
  ending.await(x, source)
  return "exists"
end

x = starting.create_root(new)
x.invocation = source.invocation
x.reply_to = source.reply_to
return "created"
