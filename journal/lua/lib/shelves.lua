-- Top-level executions by their start: a shelf for each function and outcome, or "open".
-- The index `shelves` has the start of the newest on each.
local shelves = {}

local newest = {}

local function name_of(outcome, name)
  return (outcome or "open") .. " " .. name
end

function shelves.add(x)
  local name = name_of(x.outcome, x.name)
  bulk.add("ZADD", keys.shelf .. name, digits(x.order), x.id)
  if x.order > (newest[name] or 0) then newest[name] = x.order end
end

function shelves.remove(x)
  bulk.add("ZREM", keys.shelf .. name_of(x.outcome, x.name), x.id)
end

-- At once, as a later step of this batch may use the id again.
function shelves.forget(id, name, outcome)
  redis.call("ZREM", keys.shelf .. name_of(outcome, name), id)
  for _, shelf in ipairs({ name_of(outcome, name), name_of(nil, name) }) do
    if redis.call("EXISTS", keys.shelf .. shelf) == 0 then
      redis.call("ZREM", keys.shelves, shelf)
    end
  end
end

function shelves.flush()
  for name, order in pairs(newest) do
    redis.call("ZADD", keys.shelves, "GT", digits(order), name)
  end
end

return shelves
