-- Confirm that a poller still holds an external task and, given `lock_ms`, move its lock's end.
local x = execution.find(step.task)
if not x or x.kind ~= "external" then return "unknown" end

if x.state == "running" and x.due <= clock.now then locks.lapse(x) end
if x.state ~= "running" then return x.lapsed_on == step.worker and "lapsed" or "not_locked" end
-- A worker's name is not enough: it may have locked the same task again since.
if x.worker ~= step.worker or (step.lock and step.lock ~= x.token) then return "wrong_owner" end

if step.lock_ms then locks.set(x, step.lock_ms) end
return { task = locks.describe(x) }
