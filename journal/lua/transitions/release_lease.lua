-- Hand work back, using no attempt. A workflow that has seen all its responses stays asleep.
local execution = leases.writer(step)
if not execution then return "lease_lost" end

executions.log(execution, step.logs)
if not execution.cancel then execution.attempt = execution.attempt - 1 end
if step.waits_on and execution.responses == step.known then
  leases.drop(execution)
  execution.state = "blocked"
  execution.waits_on = step.waits_on
else
  local is_first_try = execution.attempt == 0 and not (execution.retried or execution.place)
    and (execution.kind ~= "workflow" or redis.call("LLEN", keys.history .. execution.id) == 1)
  if is_first_try then -- it gets back the place that it had, ahead of later calls
    local due = math.max(execution.created, execution.start_at or 0) * 1000 + clock.order() % 1000
    execution.old_place = not execution.start_at and execution.order or due
  end
  cancellation.requeue(execution)
end
return "released"
