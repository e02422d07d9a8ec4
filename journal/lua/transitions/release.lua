-- Hand work back, using no attempt. A workflow that has seen all its responses stays asleep.
local x = lease.writer(step)
if not x then return "lease_lost" end

execution.log(x, step.logs)
if not x.cancel then x.attempt = x.attempt - 1 end
if step.waits_on and x.responses == step.known then
  lease.drop(x)
  x.state = "blocked"
  x.waits_on = step.waits_on
else
  cancelling.requeue(x)
end
return "released"
