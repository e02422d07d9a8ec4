-- Extend the leases that a worker still holds, and name those that have news for it to poll.
local changed = {}
for _, held in ipairs(step.leases or {}) do
  local id, token, known = held[1], held[2], held[3]
  local execution = leases.held(id, token, executions.peek)
  if execution then leases.extend(execution) end
  local needs_poll = not execution
    or (execution.kind ~= "workflow" and execution.cancel)
    or (execution.kind ~= "activity" and redis.call("LLEN", keys.responses .. id) > known)
  if needs_poll then changed[#changed + 1] = id end
end
return #changed > 0 and { ids = changed } or "renewed"
