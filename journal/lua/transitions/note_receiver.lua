-- Record where a process is about to send a thrown message. It throws only one at a time.
local workflow = leases.held(step.id, step.token)
if not workflow then return "lease_lost" end
workflow.thrown_to = { step.origin, step.receiver }
return "noted"
