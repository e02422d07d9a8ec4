-- An answer that came early does not fit its stub's type. Reject it, and open the stub again.
local x = lease.held(step.id, step.token)
if not x then return "lease_lost" end
if x.cancel then
  cancelling.finish(x)
  return "cancelled"
end

local workflow = trees.parent(x)
answers.reject(answers.detach(x, workflow), x.name, step.outcome)
execution.log(workflow, step.logs)
lease.drop(x)
stubs.open(x)
return "dismissed"
