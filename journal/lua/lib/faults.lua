-- Executions on which a step of Stele's own raised, for example because a key was tampered with.
-- They stay in sight, with the error, and the rest of the batch goes on.
local faults = {}

-- Returns the execution, if it can be read and has not finished.
function faults.record(id, problem, advice)
  problem = type(problem) == "table" and problem.err or tostring(problem)
  local note = "Stele failed on it (" .. problem .. "). " .. advice
  redis.call("HSET", keys.faults, id, note)
  local is_readable, x = pcall(execution.find, id)
  if not is_readable or not x or x.state == "finished" then return end
  x.note = note
  x.has_fault = true
  return x
end

function faults.clear(x)
  if not x.has_fault then return end
  redis.call("HDEL", keys.faults, x.id)
  x.has_fault = nil
  x.note = nil
end

-- Call `handle` for an execution that has just left its queue or its lease. If that raises, the
-- execution is paused.
function faults.guard(handle, id, argument)
  local ran, problem = pcall(handle, id, argument)
  if ran then return end
  local x = faults.record(id, problem, "Repair that, then run `stele execution unpause`.")
  if not x then return end
  x.state = "paused"
  x.paused = true
  if not gates.has_begun(x) then pcall(permits.give_back, x) end
end

return faults
