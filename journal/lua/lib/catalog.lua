-- The catalog's revision.
local catalog = {}

-- From the clock, so that a Redis that starts again empty does not repeat a revision.
function catalog.advance(mirrored)
  batch.revision = mirrored or math.max(batch.revision + 1, clock.now)
  redis.call("HSET", keys.meta, "revision", batch.revision)
  gates.forget_limits()
  signals.announce("catalog")
end

return catalog
