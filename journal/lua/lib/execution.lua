-- An execution's current state, by convention `x`. It is read once and written once a batch.
-- Fields are assigned through `set`; a plain assignment lasts only for this batch.
local execution = {}

local loaded, changed = {}, {}

function execution.find(id)
  local x = loaded[id]
  if x then return x end
  local fields = redis.call("HGETALL", keys.execution .. id)
  if #fields == 0 then return nil end
  x = { id = id }
  for i = 1, #fields, 2 do x[fields[i]] = fields[i + 1] end
  loaded[id] = x
  return x
end

function execution.blank(id)
  loaded[id] = { id = id }
  return loaded[id]
end

function execution.forget(id)
  if loaded[id] then changed[loaded[id]], loaded[id] = nil, nil end
end

-- A value of nil removes the field.
function execution.set(x, field, value)
  if x[field] == value then return end
  x[field] = value
  local fields = changed[x]
  if fields then fields[field] = true else changed[x] = { [field] = true } end
end

-- The parent's id and this child's name within it, or nothing for a top-level execution.
function execution.parent_of(id)
  return string.match(id, "^(.*)%.([ogn]:[^.]*)$")
end

function execution.set_of(member)
  return string.match(member, "^(.*)_d?%d+$")
end

function execution.set_version(x, version)
  if x.version then tally.add(keys.usage, x.version, -1) end
  tally.add(keys.usage, version, 1) -- code that no stored execution is on can be deleted
  execution.set(x, "version", version)
end

function execution.move(x, footing)
  execution.set_version(x, footing.version)
  execution.set(x, "on_cancel", footing.on_cancel)
  execution.set(x, "note", footing.note)
end

function execution.record(x, event)
  x.first_event = nil -- which is kept only while it is the whole history
  redis.call("RPUSH", keys.history .. x.id, clock.stamp(event))
end

function execution.log(x, lines)
  for _, line in ipairs(lines or {}) do bulk.add("RPUSH", keys.logs .. x.id, clock.stamp(line)) end
end

-- For steps that go through many executions: one whose keys were tampered with is passed over.
function execution.alone(handle, name, ...)
  if not pcall(handle, name, ...) then redis.log(redis.LOG_WARNING, "stele: passed over " .. name) end
end

function execution.flush()
  for x, fields in pairs(changed) do
    local key, values, count = keys.execution .. x.id, {}, 0
    for field in pairs(fields) do
      if x[field] then
        values[count + 1], values[count + 2], count = field, x[field], count + 2
      else
        redis.call("HDEL", key, field)
      end
    end
    if count > 0 then redis.call("HSET", key, unpack(values)) end
  end
end

return execution
