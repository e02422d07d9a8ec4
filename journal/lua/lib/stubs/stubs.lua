-- Stubs wait to be answered. They are found by id, or by the name or label of their join set.
-- One whose answer came early goes to a worker, to have that answer checked against its type.
local stubs = {}

function stubs.open(execution)
  local parent, member = trees.parent(execution)
  answers.attach(execution, parent, member)
  if execution.answer then return queues.ready(execution) end
  execution.state = "blocked"
  execution.open_in = parent.id .. " " .. answers.set_name(member)
  redis.call("ZADD", keys.open_stubs .. execution.open_in, clock.order(), execution.id)
end

-- The stub that a request means; or else the workflow that may yet make it, and a place for
-- the answer there. Neither, if the request names nothing.
function stubs.locate(request)
  local execution = executions.find(request.id)
  if request.join_set then
    local key = keys.open_stubs .. request.id .. " " .. request.join_set
    local oldest = redis.call("ZRANGE", key, 0, 0)[1]
    if oldest then return executions.find(oldest) end
    return nil, execution
  end
  if execution then return execution end
  local parent_id, member = executions.parent_of(request.id)
  local parent = parent_id and executions.find(parent_id)
  if parent and parent.state ~= "finished" and executions.set_of(member) then
    return nil, parent, member
  end
end

-- The first answer wins, and the same answer may be given again.
function stubs.conflicts(execution, result)
  if execution.state == "finished" then return completion.outcome(execution) ~= result.json end
  return execution.answer ~= nil
end

-- `stored_at` is when the answer reached Redis. Timers that were due by then come before it.
function stubs.answer(execution, result, stored_at)
  if execution.state == "finished" then return end
  local parent, member = trees.parent(execution)
  if parent and execution.answer then answers.detach(execution, parent) end
  if parent then delays.fire_before(parent, member, stored_at) end
  completion.finish(execution, result)
end

return stubs
