-- The settings that Redis enforces, read at most once a batch.
local settings = {}

local DEFAULTS = shared.SETTING_DEFAULTS
local stored

function settings.get(name)
  if not stored then
    stored = {}
    local fields = redis.call("HGETALL", keys.settings)
    for i = 1, #fields, 2 do stored[fields[i]] = tonumber(fields[i + 1]) end
  end
  return stored[name] or DEFAULTS[name]
end

return settings
