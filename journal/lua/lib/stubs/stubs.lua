-- Stubs wait to be answered. They are found by id, or by the name or label of their join set.
-- One whose answer came early goes to a worker, to have that answer checked against its type.
local stubs = { RECHECK_MS = 20 }

function stubs.open(execution)
  local parent, member = trees.parent(execution)
  local early_answer = answers.take(parent, member)
  if early_answer then
    answers.attach(execution, parent, early_answer)
    return queues.ready(execution)
  end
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

-- Finish a stub, after the timers that were due when its answer was stored. Returns false, and
-- leaves it unfinished, if an older answer has to come first.
function stubs.deliver(stub, result, stored_at)
  local parent, member = trees.parent(stub)
  if parent then
    if answers.has_older(parent, stored_at) then return false end
    if not delays.fire_before(parent, member, stored_at) then return false end
    if stub.answer then answers.detach(stub, parent) end
  end
  completion.finish(stub, result)
  return true
end

-- Answer an open stub. If the answer must wait its turn, a worker delivers it as an early one.
function stubs.answer(stub, result, answer)
  if stub.state == "finished" or stubs.deliver(stub, result, answer.at) then return end
  redis.call("ZREM", keys.open_stubs .. stub.open_in, stub.id)
  answers.attach(stub, (trees.parent(stub)), cjson.encode(answer))
  queues.ready(stub)
end

return stubs
