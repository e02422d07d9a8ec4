-- How many stored executions are on each version. Code that none is on can be deleted.
local usage = {}

local changes = {}

function usage.add(version, amount)
  if version then changes[version] = (changes[version] or 0) + amount end
end

function usage.flush()
  for version, amount in pairs(changes) do
    if amount ~= 0 and redis.call("HINCRBY", keys.usage, version, amount) <= 0 then
      redis.call("HDEL", keys.usage, version)
    end
  end
  changes = {}
end

return usage
