-- Change the catalog, all at once, if nobody else has since `revision`.
if step.revision ~= batch.revision then return "stale" end

for part, names in pairs(step.drop or {}) do
  for _, name in ipairs(names) do
    redis.call("HDEL", keys[part], name)
    if part == "schedules" then redis.call("HDEL", keys.progress, name) end
  end
end
for part, entries in pairs(step.put or {}) do
  for name, value in pairs(entries) do redis.call("HSET", keys[part], name, value) end
end
for name, start in pairs(step.starts or {}) do
  local progress = cjson.decode(redis.call("HGET", keys.progress, name) or "{}")
  if start.afresh then progress = { last = progress.last } end -- which may still be running
  progress.next = start.next
  redis.call("HSET", keys.progress, name, cjson.encode(progress))
end

catalog.advance(step.becomes)
local every_partition = { [permits.EVERY_PARTITION] = true }
for _, name in ipairs((step.drop or {}).limits or {}) do queues.wake(name, every_partition) end
for name in pairs((step.put or {}).limits or {}) do queues.wake(name, every_partition) end
return "published"
