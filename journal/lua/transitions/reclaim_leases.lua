-- Take back some of the work of workers that have died.
local MAX_COUNT = 250
local times = redis.call("HMGET", keys.meta, "pulse", "grace_until")
redis.call("HSET", keys.meta, "pulse", clock.text)

-- This runs every second. After a gap, Redis itself may have been away, and healthy holders
-- need a lease period in which to renew.
if clock.now - (times[1] or clock.now) > lease.MS / 2 then
  redis.call("HSET", keys.meta, "grace_until", clock.now + lease.MS)
  return "done"
end
if clock.now < tonumber(times[2] or 0) then return "done" end

local function reclaim(id)
  redis.call("ZREM", keys.leases, id)
  local x = execution.find(id)
  if x and x.state == "running" then
    execution.record(x, '{"event":"abandoned"}')
    x.deaths = (x.deaths or 0) + 1
    signals.tell_holder(x)
    cancelling.requeue(x)
  end
end

bulk.flush() -- so that this batch's renewals count
local lapsed = redis.call("ZRANGEBYSCORE", keys.leases, "-inf", clock.now, "LIMIT", 0, MAX_COUNT)
for _, id in ipairs(lapsed) do faults.guard(reclaim, id) end
return #lapsed == MAX_COUNT and "more" or "done"
