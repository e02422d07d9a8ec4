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
  local is_first_try = x.attempt == 0 and not (x.retried or x.place)
    and (x.kind ~= "workflow" or redis.call("LLEN", keys.history .. x.id) == 1)
  if is_first_try then -- it gets back the place that it had, ahead of later calls
    local due = math.max(x.created, x.start_at or 0) * 1000 + clock.order() % 1000
    x.old_place = not x.start_at and x.order or due
  end
  cancelling.requeue(x)
end
return "released"
