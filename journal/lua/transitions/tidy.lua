-- Drop old results and rejections, and forget workers and dispatchers that are gone.
local trimmed = 0
local kept = { [keys.results] = step.results_ms, [keys.rejected] = step.retention_ms }
for stream, kept_ms in pairs(kept) do
  local oldest = digits(math.max(clock.now - kept_ms, 0))
  -- Whole blocks first, a bounded number of them; then the few old entries left in the next.
  local blocks = redis.call("XTRIM", stream, "MINID", "~", oldest, "LIMIT", 10000)
  if blocks == 0 then redis.call("XTRIM", stream, "MINID", oldest) end
  trimmed = trimmed + blocks
end

metrics.tidy()

local workers = redis.call("HGETALL", keys.workers)
for i = 1, #workers, 2 do
  if cjson.decode(workers[i + 1]).at < clock.now - step.gone_ms then
    redis.call("HDEL", keys.workers, workers[i])
  end
end

-- Removing a consumer that still has entries pending would strand them.
for _, fields in ipairs(redis.pcall("XINFO", "CONSUMERS", keys.invocations, keys.group)) do
  local consumer = {}
  for i = 1, #fields, 2 do consumer[fields[i]] = fields[i + 1] end
  if consumer.pending == 0 and consumer.idle > step.gone_ms then
    redis.call("XGROUP", "DELCONSUMER", keys.invocations, keys.group, consumer.name)
  end
end
return trimmed > 0 and "more" or "done"
