-- Move a workflow to a version on which its first `position` events were seen to replay.
local x = execution.find(step.id)
if not x then return "unknown" end
if x.state == "finished" then return "finished" end
if redis.call("LLEN", keys.history .. x.id) ~= step.position then return "moved" end

execution.record(x, step.event)
execution.move(x, step.code_version)
if x.state == "running" then lease.restart(x) end
return "upgraded"
