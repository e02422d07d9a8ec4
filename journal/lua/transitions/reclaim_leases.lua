-- Take back some of the work of workers that have died.
local MAX_COUNT = 250
local times = redis.call("HMGET", keys.meta, "pulse", "grace_until")
redis.call("HSET", keys.meta, "pulse", clock.text)

-- This runs every second. After a gap, Redis itself may have been away, and healthy holders
-- need a lease period in which to renew.
if clock.now - (times[1] or clock.now) > leases.MS / 2 then
  redis.call("HSET", keys.meta, "grace_until", clock.now + leases.MS)
  return "done"
end
if clock.now < tonumber(times[2] or 0) then return "done" end

local function reclaim(id)
  redis.call("ZREM", keys.leases, id)
  local execution = executions.find(id)
  if execution and execution.state == "running" then
    executions.record(execution, '{"event":"abandoned"}')
    execution.deaths = (execution.deaths or 0) + 1
    notifications.notify_holder(execution)
    cancellation.requeue(execution)
  end
end

write_buffer.flush() -- so that this batch's renewals count
local lapsed = redis.call("ZRANGEBYSCORE", keys.leases, "-inf", clock.now, "LIMIT", 0, MAX_COUNT)
for _, id in ipairs(lapsed) do faults.guard(reclaim, id) end
return #lapsed == MAX_COUNT and "more" or "done"
