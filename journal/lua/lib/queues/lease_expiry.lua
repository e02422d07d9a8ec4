-- What happens to an execution whose lease has run out.
local lease_expiry = {}

-- Record that the attempt was abandoned, and offer the execution again.
function lease_expiry.expire(execution)
  local lease = ""
  if execution.kind == "workflow" then
    lease = ',"lease":"' .. leases.granted_token(execution) .. '"'
  end
  leases.record_attempt(execution, '{"event":"abandoned"' .. lease .. "}")
  if execution.attempt_span then spans.end_attempt(execution, "abandoned") end
  if execution.kind ~= "external" then
    -- The worker that leases it next decides whether it has any attempts left.
    execution.deaths = (execution.deaths or 0) + 1
    notifications.notify_holder(execution)
  else
    execution.lapsed_on = execution.worker
    if not execution.attempts then -- this kind of task is offered again without limit
      execution.attempt = execution.attempt - 1
    elseif execution.attempt >= execution.attempts then
      local reason = "Its lock ran out on the last of its " .. execution.attempt .. " attempts."
      return completion.fail(execution, "timed_out", reason)
    end
  end
  cancellation.requeue(execution)
end

return lease_expiry
