-- Move a workflow to a version on which its first `position` events were seen to replay.
local execution = executions.find(step.id)
if not execution then return "unknown" end
if execution.state == "finished" then return "finished" end
if redis.call("LLEN", keys.history .. execution.id) ~= step.position then return "moved" end

executions.record(execution, step.event)
executions.move(execution, step.code_version)
if execution.state == "running" then leases.restart(execution) end
if execution.state == "held" then holds.release(execution) end
return "upgraded"
