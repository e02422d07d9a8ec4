-- Lease one waiting external task, chosen by its id, as for a person who completes it.
local task = executions.find(step.task)
if not task or task.kind ~= "external" then return "unknown" end
if task.state ~= "queued" then return "not_waiting" end

local poller = pollers.recipient({ worker = step.worker, limit = 1, lock_ms = step.lock_ms })
queues.remove(task)
poller:take(task.id, "external")
if not poller.granted[1] then return "not_waiting" end -- it was faulty, and is now paused
return { json = poller.granted[1] }
