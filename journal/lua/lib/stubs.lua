-- Stubs wait to be answered. They are found by id, or by the name or label of their join set.
--
-- An answer that comes before its stub cannot be type-checked yet. It is kept in a hash, under
-- the child's name or in a line for the set, and the stub goes to a worker to have it checked.
local stubs = { MOST_KEPT = 10000 }

local function set_name(member)
  local set = execution.set_of(member)
  return string.match(set, "^n:(.*)") or string.match(set, "^o:%d+%-(.*)") or set
end

local function take(key, field)
  local answer = redis.call("HGET", key, field)
  if answer then redis.call("HDEL", key, field) end
  return answer
end

local function kept_for(parent, member)
  local key, name = keys.early_answers .. parent.id, set_name(member)
  local answer = take(key, member)
  if answer then return answer end
  answer = take(key, name .. " " .. (redis.call("HGET", key, name .. " taken") or 0) + 1)
  if answer then redis.call("HINCRBY", key, name .. " taken", 1) end
  return answer
end

function stubs.open(x)
  local parent_id, member = execution.parent_of(x.id)
  local parent = execution.find(parent_id)
  x.answer = parent.keeps_answers and kept_for(parent, member) or nil
  if x.answer then
    parent.keeps_answers = parent.keeps_answers - 1
    return queue.ready(x)
  end
  x.state = "blocked"
  x.open_in = parent_id .. " " .. set_name(member)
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

function stubs.keep(workflow, member, name, answer)
  local key = keys.early_answers .. workflow.id
  local field = member or name .. " " .. redis.call("HINCRBY", key, name .. " kept", 1)
  redis.call("HSET", key, field, answer)
  workflow.keeps_answers = (workflow.keeps_answers or 0) + 1
end

function stubs.seal(workflow, name)
  redis.call("HSET", keys.early_answers .. workflow.id, name .. " closed", 1)
  workflow.keeps_answers = workflow.keeps_answers or 0 -- so that the hash is deleted
end

function stubs.is_sealed(workflow, member, name)
  local key = keys.early_answers .. workflow.id
  return redis.call("HEXISTS", key, (name or set_name(member)) .. " closed") == 1
end

-- The first answer wins, and the same answer may be given again.
function stubs.conflicts(x, result)
  if x.state == "finished" then return ending.outcome(x) ~= result.json end
  return x.answer ~= nil
end

function stubs.answer(x, result)
  if x.state ~= "finished" then ending.finish(x, result) end
end

return stubs
