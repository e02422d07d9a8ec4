-- Counters that are fields of hashes. Each is written once a batch, and deleted at zero.
local counters = {}

local changes = {}

function counters.add(key, field, amount)
  local fields = changes[key]
  if not fields then
    fields = {}
    changes[key] = fields
  end
  fields[field] = (fields[field] or 0) + amount
end

function counters.flush()
  for key, fields in pairs(changes) do
    for field, amount in pairs(fields) do
      if amount ~= 0 and redis.call("HINCRBY", key, field, digits(amount)) <= 0 then
        redis.call("HDEL", key, field)
      end
    end
  end
  changes = {}
end

return counters
