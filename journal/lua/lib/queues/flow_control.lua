-- Decides whether a queue may hand out work now, given its function's limits.
local flow_control = {}

-- Nothing if it may, and otherwise a time, as from `rate_and_concurrency.wait_until`.
function flow_control.wait_until(queue)
  -- Limits are on starts, so they never hold back a workflow that has begun.
  if queue.begun then return end
  local limits = rate_and_concurrency.limits(queue.function_name)
  if not limits then return end
  -- Keyed limits are checked for each partition, when the round robin comes to it.
  if limits.keyed and not limits.paused and queue.partitioned then return end
  return rate_and_concurrency.wait_until(queue.function_name)
end

return flow_control
