-- Hand work back without using an attempt. A workflow that waits on a join set, and has seen all
-- its responses, stays blocked until the next one.
local execution = leases.writer(step)
if not execution then return "lease_lost" end

executions.log(execution, step.logs)
if not execution.cancel then execution.attempt = execution.attempt - 1 end
if step.waits_on and execution.response_count == step.known then
  leases.drop(execution)
  execution.state = "blocked"
  execution.waits_on = step.waits_on
  return "released"
end

local has_never_run = execution.attempt == 0 and not execution.retried
  and (execution.kind ~= "workflow" or redis.call("LLEN", keys.history .. execution.id) == 1)
if has_never_run and not execution.place then
  -- It gets back the place that it had in its queue, ahead of later calls.
  local due_ms = math.max(execution.created, execution.start_at or 0)
  local due_order = due_ms * 1000 + clock.order() % 1000
  execution.requeue_score = not execution.start_at and execution.order or due_order
end
cancellation.requeue(execution)
return "released"
