-- Executions on which a step of Stele's own raised, for example because a key was tampered with.
-- They stay in sight, with the error, and the rest of the batch goes on.
local faults = {}

-- Returns the execution, if it can be read and has not finished.
function faults.record(id, problem, advice)
  problem = type(problem) == "table" and problem.err or tostring(problem)
  local note = "Stele failed on it (" .. problem .. "). " .. advice
  redis.call("HSET", keys.faults, id, note)
  local is_readable, execution = pcall(executions.find, id)
  if not is_readable or not execution or execution.state == "finished" then return end
  execution.note = note
  execution.has_fault = true
  return execution
end

function faults.clear(execution)
  if not execution.has_fault then return end
  redis.call("HDEL", keys.faults, execution.id)
  execution.has_fault = nil
  execution.note = nil
end

-- Call `handle` for an execution that has just left its queue or its lease. If that raises, the
-- execution is paused.
function faults.guard(handle, id, argument)
  local ran, problem = pcall(handle, id, argument)
  if ran then return end
  local execution = faults.record(id, problem, "Repair that, then run `stele execution unpause`.")
  if not execution then return end
  execution.state = "paused"
  execution.paused = true
  if not flow_control.has_begun(execution) then pcall(permits.release, execution) end
end

return faults
