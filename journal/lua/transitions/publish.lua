-- Change the catalog, all at once, if nobody else has since `revision`.
if step.revision ~= batch.revision then return "stale" end

for _, name in ipairs(step.removed or {}) do redis.call("HDEL", keys.catalog, name) end
for name, version in pairs(step.functions or {}) do
  redis.call("HSET", keys.catalog, name, version)
  redis.call("HDEL", keys.limits, name)
end
for name, limit in pairs(step.limits or {}) do redis.call("HSET", keys.limits, name, limit) end
for name, value in pairs(step.settings or {}) do redis.call("HSET", keys.settings, name, value) end
-- From the clock, so that a Redis that starts again empty does not repeat a revision.
batch.revision = math.max(batch.revision + 1, clock.now)
redis.call("HSET", keys.meta, "revision", batch.revision)
signals.announce("catalog")
return "published"
