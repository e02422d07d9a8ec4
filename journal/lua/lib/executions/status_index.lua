-- Top-level executions by their start: a shelf for each function and outcome, or "open".
-- The index `shelves` has the start of the newest on each.
local status_index = {}

local newest = {}

local function name_of(outcome, name)
  return (outcome or "open") .. " " .. name
end

function status_index.add(execution)
  local name = name_of(execution.outcome, execution.name)
  write_buffer.add("ZADD", keys.by_status .. name, digits(execution.order), execution.id)
  if execution.order > (newest[name] or 0) then newest[name] = execution.order end
end

function status_index.remove(execution)
  write_buffer.add("ZREM", keys.by_status .. name_of(execution.outcome, execution.name), execution.id)
end

-- At once, as a later step of this batch may use the id again.
function status_index.forget(id, name, outcome)
  redis.call("ZREM", keys.by_status .. name_of(outcome, name), id)
  for _, status in ipairs({ name_of(outcome, name), name_of(nil, name) }) do
    if redis.call("EXISTS", keys.by_status .. status) == 0 then
      redis.call("ZREM", keys.status_index, status)
    end
  end
end

function status_index.flush()
  for name, order in pairs(newest) do
    redis.call("ZADD", keys.status_index, "GT", digits(order), name)
  end
end

return status_index
