-- End an attempt: with a `result`, or with an event and a wait before the next attempt.
local x = lease.writer(step)
local stands = x and not (x.cancel and x.kind ~= "workflow") and approvals.holds(x)

if step.ahead and not stands then
  -- The parent has run ahead on a result that will not be stored.
  local parent = lease.held(execution.parent_of(step.id), step.ahead)
  if parent then lease.restart(parent) end
end
if not x then return "lease_lost" end

execution.log(x, step.logs)
if step.version then execution.set_version(x, step.version) end
if step.report then
  -- A poller has reported a failure. One that asks for its own retries uses no attempt.
  x.failures = (x.failures or 0) + 1
  if step.report.retries then
    x.retries = step.report.retries
    x.attempt = x.attempt - 1
  end
end
if not stands then
  if x.cancel then cancelling.finish(x) else approvals.refuse(x) end
  return "overruled"
end
if step.result and x.answer then
  local stored_at = tonumber(string.match(x.answer, '^{"at":(%d+)')) or 0 -- format 2 has no time
  stubs.answer(x, step.result, stored_at)
  return "finished"
elseif step.result then
  ending.finish(x, step.result, step.ahead)
  return "finished"
end
execution.record(x, step.event)
lease.drop(x)
if step.wait_ms > 0 then timers.hold(x, clock.now + step.wait_ms) else queue.ready(x) end
return "retrying"
