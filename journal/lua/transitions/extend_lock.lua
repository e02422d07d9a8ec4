-- Confirm that a poller still holds an external task and, given `lock_ms`, move its lock's end.
local task = executions.find(step.task)
if not task or task.kind ~= "external" then return "unknown" end

if task.state == "running" and task.due <= clock.now then lease_expiry.expire(task) end
if task.state ~= "running" then
  return task.lapsed_on == step.worker and "lapsed" or "not_locked"
end
-- The token is checked too if it is given, as a poller may have locked the same task again since.
if task.worker ~= step.worker or (step.lock and step.lock ~= task.token) then
  return "wrong_owner"
end

if step.lock_ms then leases.extend(task, step.lock_ms) end
local created = redis.call("LINDEX", keys.history .. task.id, "0")
return { json = pollers.describe(task, created) }
