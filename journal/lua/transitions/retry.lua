-- Reopen a failed top-level execution, if its history is still as long as the sender saw it.
local x = execution.find(step.id)
if not x then return "unknown" end
if x.state ~= "finished" or redis.call("LLEN", keys.history .. x.id) ~= step.position then
  return "moved"
end

bulk.flush() -- so that what follows is not undone by an earlier step of this batch
if redis.call("ZREM", keys.ended, x.id) + redis.call("ZREM", keys.expiring, x.id) == 0 then
  return "unknown" -- its retention has passed, and it is being deleted
end
if x.order then shelves.forget(x.id, x.name, x.outcome) end
reopening.reopen(x)
if x.order then shelves.add(x) end
bulk.flush()
return "reopened"
