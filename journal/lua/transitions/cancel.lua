-- Cancel an execution or, given `member`, one of its delays.
local x = execution.find(step.id)
if not x then return replies.missing(step.source) end
if not actions.is_next(step.named, step.source) then return "again" end

local refusal
if not step.member then
  refusal = cancelling.refusal(x, step.force)
elseif not redis.call("ZSCORE", keys.timers, x.id .. " " .. step.member) then
  refusal = "no_timer"
end
if refusal and refusal ~= "cancelling" then return refusal end
if not replies.accept(step.source, step.named) then return "taken" end

if not step.member and x.state ~= "finished" then x.cancel_requested = true end
if step.member then
  cancelling.delay(x, step.member)
elseif not refusal then
  cancelling.begin(x, step.force)
end
replies.send(step.source, step.named, x.name, '{"ok":null}')
return refusal or "cancelled"
