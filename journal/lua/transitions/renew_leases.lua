-- Extend the leases that a worker really holds. Names those that it should `look` at.
local look = {}
for _, held in ipairs(step.leases or {}) do
  local id, token, known = held[1], held[2], held[3]
  local execution = leases.held(id, token, executions.peek)
  if execution then leases.extend(execution) end
  if not execution or (execution.kind ~= "workflow" and execution.cancel)
    or (execution.kind ~= "activity" and redis.call("LLEN", keys.responses .. id) > known) then
    look[#look + 1] = id
  end
end
return #look > 0 and { ids = look } or "renewed"
