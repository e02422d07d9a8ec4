-- The catalog's revision.
local catalog = {}

-- From the clock, so that a Redis that starts again empty does not repeat a revision.
function catalog.advance(mirrored)
  batch.revision = mirrored or math.max(batch.revision + 1, clock.now)
  redis.call("HSET", keys.meta, "revision", batch.revision)
  flow_control.forget_limits()
  notifications.broadcast("catalog")
end

return catalog
