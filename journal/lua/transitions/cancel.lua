-- Cancel an execution or, given `member`, one of its delays.
local execution = executions.find(step.id)
if not execution then return replies.missing(step.source) end
local wait = request_index.wait_for_older(step.named, step.source)
if wait then return wait end

local refusal
if not step.member then
  refusal = cancellation.refusal(execution, step.force)
elseif not redis.call("ZSCORE", keys.timers, execution.id .. " " .. step.member) then
  refusal = "no_timer"
end
if refusal and refusal ~= "cancelling" then return refusal end
if not replies.accept(step.source, step.named) then return "taken" end

if not step.member and execution.state ~= "finished" then execution.cancel_requested = true end
if step.member then
  cancellation.delay(execution, step.member)
elseif not refusal then
  cancellation.begin(execution, step.force)
end
replies.send(step.source, step.named, execution.name, '{"ok":null}')
return refusal or "cancelled"
