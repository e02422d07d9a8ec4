-- How full Redis is, measured at most once a batch.
-- Work that can multiply, such as a large tree, stops growing at `BULK_SHARE` of maxmemory. That
-- leaves room for other work.
local memory = { BULK_SHARE = 0.8 }

local UNLIMITED_MS = 250

local limit -- maxmemory in bytes, or 0 for none; nil until it is measured
local used

local function measure()
  local info = redis.call("INFO", "memory")
  local function field(name)
    return tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0
  end
  limit = field("maxmemory")
  used = field("used_memory") - field("mem_not_counted_for_evict")
  if limit > 0 and used > limit / 2 then
    -- Waiting invocations do not count, as only further work can make them go.
    used = used - (tonumber(redis.pcall("MEMORY", "USAGE", keys.invocations)) or 0)
  end
end

-- Redis's maxmemory in bytes, or nothing if it has none.
function memory.limit()
  if not limit then measure() end
  return limit > 0 and limit or nil
end

-- As `limit`, but cheap enough for every step. INFO is slow, so once it has shown that there is no
-- maxmemory, later batches trust that for `UNLIMITED_MS`.
function memory.recent_limit()
  if not limit and clock.now < batch.unlimited_until then
    limit = 0
  elseif not limit and not memory.limit() then
    redis.call("HSET", keys.meta, "unlimited_until", digits(clock.now + UNLIMITED_MS))
  end
  return memory.limit()
end

-- The part of maxmemory that is in use, or 0 if there is no maxmemory.
function memory.share()
  return memory.limit() and used / limit or 0
end

-- Count what this batch has stored since the measurement.
function memory.add(bytes)
  if used then used = used + bytes end
end

return memory
