-- Change the catalog atomically, unless someone else has changed it since `revision`.
if step.revision ~= batch.revision then return "stale" end

local key_of_part = {
  catalog = keys.catalog, limits = keys.limits, settings = keys.settings, realms = keys.realms,
  schedules = keys.schedules, apps = keys.apps,
}
local dropped = step.drop or {}
local put = step.put or {}

for part, names in pairs(dropped) do
  for _, name in ipairs(names) do
    redis.call("HDEL", key_of_part[part], name)
    if part == "schedules" then redis.call("HDEL", keys.progress, name) end
  end
end
for part, entries in pairs(put) do
  for name, value in pairs(entries) do redis.call("HSET", key_of_part[part], name, value) end
end
for name, start in pairs(step.starts or {}) do
  local progress = cjson.decode(redis.call("HGET", keys.progress, name) or "{}")
  -- A schedule that starts afresh keeps its last execution, which may still be running.
  if start.afresh then progress = { last = progress.last } end
  progress.next = start.next
  redis.call("HSET", keys.progress, name, cjson.encode(progress))
end

catalog.advance(step.becomes)
-- Work that the old limits held back may be free to run under the new ones.
local every_partition = { [rate_and_concurrency.EVERY_PARTITION] = true }
for _, name in ipairs(dropped.limits or {}) do backlog.wake(name, every_partition) end
for name in pairs(put.limits or {}) do backlog.wake(name, every_partition) end
return "published"
