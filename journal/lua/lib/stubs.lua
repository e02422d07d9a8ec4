-- Stubs wait to be answered. They are found by id, or by the name or label of their join set.
-- One whose answer came early goes to a worker, to have that answer checked against its type.
local stubs = {}

function stubs.open(x)
  local parent, member = trees.parent(x)
  answers.attach(x, parent, member)
  if x.answer then return queue.ready(x) end
  x.state = "blocked"
  x.open_in = parent.id .. " " .. answers.set_name(member)
  redis.call("ZADD", keys.open_stubs .. x.open_in, clock.order(), x.id)
end

-- The stub that a request means; or else the workflow that may yet make it, and a place for
-- the answer there. Neither, if the request names nothing.
function stubs.locate(request)
  local x = execution.find(request.id)
  if request.join_set then
    local key = keys.open_stubs .. request.id .. " " .. request.join_set
    local oldest = redis.call("ZRANGE", key, 0, 0)[1]
    if oldest then return execution.find(oldest) end
    return nil, x
  end
  if x then return x end
  local parent_id, member = execution.parent_of(request.id)
  local parent = parent_id and execution.find(parent_id)
  if parent and parent.state ~= "finished" and execution.set_of(member) then
    return nil, parent, member
  end
end

-- The first answer wins, and the same answer may be given again.
function stubs.conflicts(x, result)
  if x.state == "finished" then return ending.outcome(x) ~= result.json end
  return x.answer ~= nil
end

-- `stored_at` is when the answer reached Redis. Timers that were due by then come before it.
function stubs.answer(x, result, stored_at)
  if x.state == "finished" then return end
  local parent, member = trees.parent(x)
  if parent and x.answer then answers.detach(x, parent) end
  if parent then delays.fire_before(parent, member, stored_at) end
  ending.finish(x, result)
end

return stubs
