-- An answer that came early does not fit its stub's type. Reject it, and open the stub again.
local x = lease.held(step.id, step.token)
if not x then return "lease_lost" end
if x.cancel then
  cancelling.finish(x)
  return "cancelled"
end

local answer = cjson.decode(x.answer)
local fields = { "action", "stub", "id", answer.id, "outcome", answer.outcome }
if answer.join_set then fields[7], fields[8] = "join_set", answer.join_set end
replies.keep(fields, answer.invocation, step.outcome)
replies.publish(answer, answer.id, x.name, step.outcome)
execution.log(execution.find((execution.parent_of(x.id))), step.logs)
lease.drop(x)
stubs.open(x)
return "dismissed"
