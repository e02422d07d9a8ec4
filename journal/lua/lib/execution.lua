-- An execution's current state, by convention `x`: a table that is stored as one MessagePack map.
-- It is read once a batch, and whatever has been assigned to it is written as the batch ends.
local execution = {}

local PAIRS_AT_ONCE = 1000 -- unpack fails near 8,000 values
-- What most stored executions have is left out.
local KIND, STATE, FAILURE = "activity", "finished", '"execution-failed"'
local loaded, changed = {}, {}

-- Only to read: nothing is written back, unless it is also found.
function execution.peek(id)
  local x = loaded[id]
  if x then return x end
  local stored = redis.call("GET", keys.execution .. id)
  if not stored then return nil end
  x = cmsgpack.unpack(stored)
  x.id, loaded[id] = id, x
  x.kind, x.state, x.failure = x.kind or KIND, x.state or STATE, x.failure or FAILURE
  return x
end

function execution.find(id)
  changed[id] = execution.peek(id)
  return changed[id]
end

-- Whether this batch has read or created it.
function execution.is_loaded(id)
  return loaded[id] ~= nil
end

function execution.adopt(x)
  loaded[x.id], changed[x.id] = x, x
end

function execution.forget(id)
  loaded[id], changed[id] = nil, nil
end

-- The parent's id and this child's name within it, or nothing for a top-level execution.
function execution.parent_of(id)
  if string.find(id, ":", 1, true) then return string.match(id, "^(.*)%.([ogn]:[^.]*)$") end
end

function execution.set_of(member)
  return string.match(member, "^(.*)_d?%d+$")
end

function execution.set_version(x, version)
  tally.add(keys.usage, x.version, -1)
  tally.add(keys.usage, version, 1)
  x.version = version
end

function execution.move(x, code_version)
  execution.set_version(x, code_version.version)
  x.on_cancel, x.note = code_version.on_cancel, code_version.note
end

function execution.record(x, event)
  x.first_event = nil -- which is kept only while it is the whole history
  redis.call("RPUSH", keys.history .. x.id, clock.stamp(event))
end

function execution.log(x, lines)
  if not lines then return end
  for _, line in ipairs(lines) do bulk.add("RPUSH", keys.logs .. x.id, clock.stamp(line)) end
end

function execution.flush()
  local values, count = {}, 0
  for id, x in pairs(changed) do
    x.id, x.fresh, x.told, x.first_event, x.responses, x.old_place = nil -- only for the batch
    if x.kind == KIND then x.kind = nil end
    if x.state == STATE then x.state = nil end
    if x.failure == FAILURE then x.failure = nil end
    values[count + 1], values[count + 2], count = keys.execution .. id, cmsgpack.pack(x), count + 2
  end
  for from = 1, count, 2 * PAIRS_AT_ONCE do
    redis.call("MSET", unpack(values, from, math.min(from + 2 * PAIRS_AT_ONCE - 1, count)))
  end
end

return execution
