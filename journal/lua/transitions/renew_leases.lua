-- Extend the leases that a worker really holds. Names those that it should `look` at.
local look = {}
for _, held in ipairs(step.leases or {}) do
  local id, token, known = held[1], held[2], held[3]
  local x = lease.held(id, token, execution.peek)
  if x then lease.extend(x) end
  if not x or (x.kind ~= "workflow" and x.cancel)
    or (x.kind ~= "activity" and redis.call("LLEN", keys.responses .. id) > known) then
    look[#look + 1] = id
  end
end
return #look > 0 and { look = look } or "renewed"
