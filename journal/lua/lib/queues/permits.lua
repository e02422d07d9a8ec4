-- Flow control: whether more of a function may start, across the fleet.
--
-- A permit goes with an attempt's lease, so a worker that dies cannot leak one. A workflow keeps
-- its permit until it ends. With `keyed` limits, each lane has permits and a rate of its own.
--
-- `returned` has, for each function that got permits back in this batch, the set of their lanes.
local permits = { returned = {}, EVERY_PARTITION = "*" }

local limits = {}

-- Nothing for a function that has none.
function permits.limits(name)
  if limits[name] == nil then
    local stored = redis.call("HGET", keys.limits, name)
    limits[name] = stored and cjson.decode(stored)
  end
  return limits[name]
end

function permits.forget_limits()
  limits = {}
end

local function scope(name, partition)
  return partition and limits[name].keyed and name .. " " .. partition or name
end

-- Nothing if one may start now. Otherwise the time at which its rate allows one, or math.huge if
-- it waits for a permit or a change of its limits.
function permits.wait_until(name, partition)
  local it = permits.limits(name)
  if not it then return end
  if it.paused then return math.huge end
  local own = scope(name, partition)
  if it.at_once then
    -- Those that began before there was a key count against every value.
    local taken = redis.call("SCARD", keys.permits .. name)
    if own ~= name then taken = taken + redis.call("SCARD", keys.permits .. own) end
    if taken >= it.at_once then return math.huge end
  end
  local start = it.rate and redis.call("LINDEX", keys.starts .. own, -it.rate.count)
  if start and start + it.rate.per_ms > clock.now then return start + it.rate.per_ms end
end

function permits.take(execution)
  local it = permits.limits(execution.name)
  if not it then return end
  local name = scope(execution.name, execution.partition)
  if it.at_once then
    redis.call("SADD", keys.permits .. name, execution.id)
    execution.permit = name == execution.name and "function" or "lane"
  end
  if it.rate then -- the latest starts, so that no window of time ever holds too many
    redis.call("RPUSH", keys.starts .. name, clock.now + 1)
    redis.call("LTRIM", keys.starts .. name, -it.rate.count, -1)
    redis.call("PEXPIRE", keys.starts .. name, it.rate.per_ms + 1000)
  end
end

function permits.release(execution)
  if not execution.permit then return end
  redis.call("SREM", keys.permits .. execution.name .. (execution.permit == "lane" and " " .. execution.partition or ""), execution.id)
  local returned = permits.returned[execution.name] or {}
  permits.returned[execution.name] = returned
  returned[execution.permit == "lane" and execution.partition or permits.EVERY_PARTITION] = true
  execution.permit = nil
end

return permits
