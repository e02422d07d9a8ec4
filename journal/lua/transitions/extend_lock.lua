-- Confirm that a poller still holds an external task and, given `lock_ms`, move its lock's end.
local execution = executions.find(step.task)
if not execution or execution.kind ~= "external" then return "unknown" end

if execution.state == "running" and execution.due <= clock.now then locks.lapse(execution) end
if execution.state ~= "running" then return execution.lapsed_on == step.worker and "lapsed" or "not_locked" end
-- A worker's name is not enough: it may have locked the same task again since.
if execution.worker ~= step.worker or (step.lock and step.lock ~= execution.token) then return "wrong_owner" end

if step.lock_ms then locks.set(execution, step.lock_ms) end
return { json = locks.describe(execution) }
