-- An execution's current state, by convention `x`: a table that is stored as one MessagePack map.
-- It is read once a batch, and whatever has been assigned to it is written as the batch ends.
local executions = {}

local PAIRS_AT_ONCE = 1000 -- unpack fails near 8,000 values
-- What most stored executions have is left out.
local KIND, STATE, FAILURE = "activity", "finished", '"execution-failed"'
local loaded, changed = {}, {}

-- Only to read: nothing is written back, unless it is also found.
function executions.peek(id)
  local execution = loaded[id]
  if execution then return execution end
  local stored = redis.call("GET", keys.execution .. id)
  if not stored then return nil end
  execution = cmsgpack.unpack(stored)
  execution.id, loaded[id] = id, execution
  execution.kind, execution.state, execution.failure = execution.kind or KIND, execution.state or STATE, execution.failure or FAILURE
  if execution.line then -- the stored names of `queue` and `partition`
    execution.queue = execution.line
    execution.partition = execution.lane
  end
  return execution
end

function executions.find(id)
  changed[id] = executions.peek(id)
  return changed[id]
end

-- Whether this batch has read or created it.
function executions.is_loaded(id)
  return loaded[id] ~= nil
end

function executions.adopt(execution)
  loaded[execution.id], changed[execution.id] = execution, execution
end

function executions.forget(id)
  loaded[id], changed[id] = nil, nil
end

-- The parent's id and this child's name within it, or nothing for a top-level execution.
function executions.parent_of(id)
  if string.find(id, ":", 1, true) then return string.match(id, "^(.*)%.([ogn]:[^.]*)$") end
end

function executions.set_of(member)
  return string.match(member, "^(.*)_d?%d+$")
end

function executions.set_version(execution, version)
  counters.add(keys.usage, execution.version, -1)
  counters.add(keys.usage, version, 1)
  execution.version = version
end

function executions.move(execution, code_version)
  executions.set_version(execution, code_version.version)
  execution.on_cancel, execution.note = code_version.on_cancel, code_version.note
end

function executions.record(execution, event)
  execution.first_event = nil -- which is kept only while it is the whole history
  redis.call("RPUSH", keys.history .. execution.id, clock.stamp(event))
end

function executions.log(execution, lines)
  if not lines then return end
  for _, entry in ipairs(lines) do write_buffer.add("RPUSH", keys.logs .. execution.id, clock.stamp(entry)) end
end

function executions.flush()
  local values, count = {}, 0
  for id, execution in pairs(changed) do
    execution.id, execution.fresh, execution.told, execution.first_event, execution.responses, execution.old_place = nil -- only for the batch
    if execution.queue then
      execution.line = execution.queue
      execution.lane = execution.partition
      execution.queue = nil
      execution.partition = nil
    end
    if execution.kind == KIND then execution.kind = nil end
    if execution.state == STATE then execution.state = nil end
    if execution.failure == FAILURE then execution.failure = nil end
    values[count + 1], values[count + 2], count = keys.execution .. id, cmsgpack.pack(execution), count + 2
  end
  for from = 1, count, 2 * PAIRS_AT_ONCE do
    redis.call("MSET", unpack(values, from, math.min(from + 2 * PAIRS_AT_ONCE - 1, count)))
  end
end

return executions
