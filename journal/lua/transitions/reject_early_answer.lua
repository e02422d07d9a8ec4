-- An answer that came early does not fit its stub's type. Reject it, and open the stub again.
local execution = leases.held(step.id, step.token)
if not execution then return "lease_lost" end
if execution.cancel then
  cancellation.finish(execution)
  return "cancelled"
end

local workflow = trees.parent(execution)
answers.reject(answers.detach(execution, workflow), execution.name, step.outcome)
executions.log(workflow, step.logs)
leases.drop(execution)
stubs.open(execution)
return "dismissed"
