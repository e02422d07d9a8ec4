-- How many executions of a function may be leased at once, across the fleet.
-- A permit goes with a lease, so a worker that dies cannot leak one.
local permits = {}

local spare = {} -- by function; false for one with no limit

function permits.available(name)
  if spare[name] == nil then
    local limit = redis.call("HGET", keys.limits, name)
    spare[name] = limit and limit - redis.call("SCARD", keys.permits .. name)
  end
  return not spare[name] or spare[name] > 0
end

-- Only after `available`, and only at the end of a batch, when no more are given back.
function permits.take(x)
  if not spare[x.name] then return end
  spare[x.name] = spare[x.name] - 1
  redis.call("SADD", keys.permits .. x.name, x.id)
  execution.set(x, "permit", 1)
end

function permits.give_back(x)
  if not x.permit then return end
  redis.call("SREM", keys.permits .. x.name, x.id)
  execution.set(x, "permit", nil)
  signals.announce("work")
end

return permits
