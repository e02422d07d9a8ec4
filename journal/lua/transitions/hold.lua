-- Give up a lease without using an attempt, because no live code can run the execution.
local execution = leases.writer(step)
if not execution then return "lease_lost" end

if not execution.cancel then execution.attempt = execution.attempt - 1 end
-- Only a cancellation that a workflow's code must be told of needs that code.
local needs_code = not execution.cancel or execution.cancel == "throw"
if needs_code and holds.add(execution, step.app, step.reason) then
  leases.drop(execution)
  return "held"
end
cancellation.requeue(execution)
return "released"
