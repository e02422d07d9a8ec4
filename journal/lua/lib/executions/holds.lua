-- Executions that no live code can run. Each waits in `on-hold:<app>`, at no cost, until a worker
-- of its app starts. Every such start begins a new round, and the set is scored by round.
local holds = {}

local PAGE = 250

local function round_of(app)
  return tonumber(redis.call("HGET", keys.hold_rounds, app) or 0)
end

-- Hold an execution whose holder has just given it up. Returns false if it must be tried once more
-- instead, as a worker that can run it may have started since that holder looked.
function holds.add(execution, app, reason)
  local round = round_of(app)
  if execution.hold_round ~= round then
    execution.hold_round = round
    return false
  end
  execution.state = "held"
  execution.held_in = app
  execution.hold_reason = reason
  execution.waits_on = nil
  redis.call("HSETNX", keys.hold_rounds, app, 0) -- so that `status` finds the set
  redis.call("ZADD", keys.on_hold .. app, round, execution.id)
  return true
end

-- The caller gives the execution its next state.
function holds.remove(execution)
  redis.call("ZREM", keys.on_hold .. execution.held_in, execution.id)
  execution.hold_round = round_of(execution.held_in)
  execution.held_in = nil
  execution.hold_reason = nil
end

function holds.release(execution)
  holds.remove(execution)
  queues.ready(execution)
end

local function release_by_id(id)
  local execution = executions.find(id)
  if execution and execution.state == "held" then holds.release(execution) end
end

-- Release a page of what was held in earlier rounds, and leave the rest to a follow-up.
function holds.release_page(app)
  local key = keys.on_hold .. app
  local page = redis.call("ZRANGEBYSCORE", key, "-inf", "(" .. round_of(app), "LIMIT", 0, PAGE)
  for _, id in ipairs(page) do
    redis.call("ZREM", key, id)
    faults.guard(release_by_id, id)
  end
  if #page == PAGE then follow_ups.add("holds", app) end
end

return holds
