-- Delete deployments that nothing needs, and the sources that only they had.
if step.revision ~= batch.revision then return "stale" end
counters.flush()
for _, version in ipairs(step.versions) do
  if redis.call("HEXISTS", keys.usage, version) == 1 then return "stale" end
end

for _, version in ipairs(step.versions) do redis.call("HDEL", keys.versions, version) end
for _, digest in ipairs(step.sources) do redis.call("HDEL", keys.sources, digest) end
-- A deploy in progress may be counting on one of these. A new revision has it store them again.
catalog.advance()
return "forgotten"
