-- Take back a page of the leases that their workers have stopped renewing.
local MAX_COUNT = 250
local meta = redis.call("HMGET", keys.meta, "pulse", "grace_until")
local last_run, grace_until = tonumber(meta[1] or clock.now), tonumber(meta[2] or 0)
redis.call("HSET", keys.meta, "pulse", clock.text)

-- This runs every second. After a longer gap Redis itself may have been away, so healthy workers
-- are given one lease period in which to renew.
if clock.now - last_run > leases.MS / 2 then
  redis.call("HSET", keys.meta, "grace_until", clock.now + leases.MS)
  return "done"
end
if clock.now < grace_until then return "done" end

local function reclaim(id)
  redis.call("ZREM", keys.leases, id)
  local execution = executions.find(id)
  if execution and execution.state == "running" then lease_expiry.expire(execution) end
end

write_buffer.flush() -- so that this batch's renewals count
local expired = redis.call("ZRANGEBYSCORE", keys.leases, "-inf", clock.now, "LIMIT", 0, MAX_COUNT)
for _, id in ipairs(expired) do faults.guard(reclaim, id) end
return #expired == MAX_COUNT and "more" or "done"
