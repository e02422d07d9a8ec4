-- End a workflow's run, and begin its next under the same id.
local execution = leases.writer(step)
if not execution then return "lease_lost" end

-- A cancellation that the code has not been told of passes to the next run, so that it can clean
-- up. It passes only once, as a workflow that never waits could never be told.
local can_carry = execution.cancel == "throw" and step.new.on_cancel == "throw"
  and not step.was_interrupted and not execution.cancel_carried
if execution.cancel and not can_carry then
  executions.log(execution, step.logs)
  if step.publication then publications.store(execution, step.publication) end
  cancellation.finish(execution)
  return "cancelled"
end

-- Each run takes memory until its retention passes, so it is admitted as a child is.
local _, refusal = tree_limits.admit(execution, 0, 0)
if refusal then return refusal end

executions.log(execution, step.logs)
if step.publication then publications.store(execution, step.publication) end
execution.cancel_carried = can_carry or nil
runs.continue(execution, step.new)
return "continued"
