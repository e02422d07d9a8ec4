-- Enforces a function's limits on concurrency and rate, across all workers.
--
-- An attempt holds a permit for as long as its lease, so a worker that dies cannot leak one. A
-- workflow keeps its permit until it ends. With `keyed` limits, each partition has permits and a
-- rate of its own.
--
-- `released` has, for each function that got permits back in this batch, the set of partitions
-- that can use them. `EVERY_PARTITION` in that set stands for all.
local rate_and_concurrency = { released = {}, EVERY_PARTITION = "*" }

local limits_by_name = {}

-- A function's `Limits`, or false if it has none.
function rate_and_concurrency.limits(name)
  if limits_by_name[name] == nil then
    local stored = redis.call("HGET", keys.limits, name)
    limits_by_name[name] = stored and cjson.decode(stored)
  end
  return limits_by_name[name]
end

-- Have limits read again, after the catalog has changed.
function rate_and_concurrency.forget_limits()
  limits_by_name = {}
end

-- What permits and starts are counted for: the function, or one of its partitions.
local function scope_of(limits, name, partition)
  return partition and limits.keyed and name .. " " .. partition or name
end

-- Nothing if an execution may start now. Otherwise the time at which the rate allows one, or
-- math.huge if it must wait for a permit or for a change of the limits.
function rate_and_concurrency.wait_until(name, partition)
  local limits = rate_and_concurrency.limits(name)
  if not limits then return end
  if limits.paused then return math.huge end
  local scope = scope_of(limits, name, partition)
  if limits.at_once then
    -- Executions that started before the function had a `limit_key` count against every partition.
    local taken = redis.call("SCARD", keys.permits .. name)
    if scope ~= name then taken = taken + redis.call("SCARD", keys.permits .. scope) end
    if taken >= limits.at_once then return math.huge end
  end
  local rate = limits.rate
  local oldest_start = rate and redis.call("LINDEX", keys.starts .. scope, -rate.count)
  if oldest_start and oldest_start + rate.per_ms > clock.now then
    return oldest_start + rate.per_ms
  end
end

-- Count the start of an execution against its function's limits.
function rate_and_concurrency.take(execution)
  local limits = rate_and_concurrency.limits(execution.name)
  if not limits then return end
  local scope = scope_of(limits, execution.name, execution.partition)
  if limits.at_once then
    redis.call("SADD", keys.permits .. scope, execution.id)
    execution.permit = scope == execution.name and "function" or "lane" -- "lane": a partition's
  end
  if limits.rate then
    -- Keeping the times of the latest starts ensures that no window of time ever has too many.
    local starts = keys.starts .. scope
    redis.call("RPUSH", starts, clock.now + 1)
    redis.call("LTRIM", starts, -limits.rate.count, -1)
    redis.call("PEXPIRE", starts, limits.rate.per_ms + 1000)
  end
end

function rate_and_concurrency.release(execution)
  if not execution.permit then return end
  local name = execution.name
  local partition = execution.permit ~= "function" and execution.partition
  local scope = partition and name .. " " .. partition or name
  redis.call("SREM", keys.permits .. scope, execution.id)
  rate_and_concurrency.released[name] = rate_and_concurrency.released[name] or {}
  rate_and_concurrency.released[name][partition or rate_and_concurrency.EVERY_PARTITION] = true
  execution.permit = nil
end

return rate_and_concurrency
