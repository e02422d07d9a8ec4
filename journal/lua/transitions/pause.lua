-- Hold an execution back, or let it go on. An activity's running attempt is left to end.
local x = execution.find(step.id)
if not x then return "unknown" end
if x.state == "finished" then return "finished" end
if x.cancel then return "cancelling" end
if x.kind == "stub" then return "is_a_stub" end

if step.paused and not x.paused then x.pauses = (x.pauses or 0) + 1 end
x.paused = step.paused or nil
if not step.paused then faults.clear(x) end
if step.paused and x.state == "queued" then
  queue.remove(x)
  queue.ready(x)
elseif step.paused and x.state == "running" and x.kind == "workflow" then
  lease.restart(x)
elseif x.state == "paused" then
  queue.ready(x)
end
return "done"
