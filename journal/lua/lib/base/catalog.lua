-- The catalog's revision, by which a process knows that its copy of the catalog is out of date.
local catalog = {}

-- Give the catalog a new revision: `copied` on a shard that copies the first shard's catalog, and
-- otherwise the time, so that a Redis that starts again empty does not repeat a revision.
function catalog.advance(copied)
  batch.revision = copied or math.max(batch.revision + 1, clock.now)
  redis.call("HSET", keys.meta, "revision", batch.revision)
  rate_and_concurrency.forget_limits()
  notifications.broadcast("catalog")
end

return catalog
