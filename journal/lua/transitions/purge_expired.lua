-- Delete some of the trees of executions whose retention has passed.
--
-- A tree is deleted leaves first, so its root's id stays taken until no child is left. The list
-- `purging` is the stack of executions on the way down, and each one's remaining responses name
-- its remaining children. So any dispatcher can carry on where this batch stops.
local RESPONSES_AT_ONCE = 16
local RECHECK_MS = 60000
local budget = 500 -- in executions; a large response costs as much as many

local function has_earlier_runs(execution)
  return execution and execution.run and redis.call("EXISTS", keys.earlier_runs .. execution.id) == 1
end

-- Delete an execution that has no children left. Returns false if it must be called again.
local function delete(id)
  local execution = executions.peek(id)
  if has_earlier_runs(execution) then return false end
  if execution and execution.keeps_answers then
    budget = budget - 100
    executions.find(id)
    local has_more = answers.reject_unread(execution, "0")
    write_buffer.flush() -- or the lines just logged would be written after the log is deleted
    if has_more then return false end
  end
  if execution and execution.message_count then
    executions.find(id)
    budget = budget - math.min(execution.unread or 0, 200)
    local has_more = inbox.reject_unread(execution)
    write_buffer.flush()
    if has_more then return false end
    redis.call("UNLINK", keys.taken .. id, keys.sent .. id)
  end
  if execution and execution.debounce_key and debounce.forget(execution) then
    budget = budget - 100
    return false
  end
  executions.forget(id)
  redis.call("UNLINK", keys.execution .. id, keys.history .. id, keys.logs .. id)
  if not execution then return true end -- a retried child has two responses, so is visited twice
  if execution.kind == "workflow" then redis.call("UNLINK", keys.answered .. id) end
  if execution.awaited then redis.call("UNLINK", keys.waiters .. id) end
  if execution.has_state or execution.stream_epoch then publications.delete(execution) end
  if execution.is_earlier_run then runs.forget(execution) end
  counters.add(keys.usage, execution.version, -1)
  if execution.kind == "external" then redis.call("ZREM", keys.tasks, id) end
  if execution.order then
    status_index.forget(execution)
    counters.add(keys.meta, "roots", -1)
  end
  return true
end

-- Delete an execution if it is a leaf, and otherwise push it on the stack.
local function visit(id)
  budget = budget - 1
  if redis.call("EXISTS", keys.responses .. id) == 0 and delete(id) then return end
  redis.call("RPUSH", keys.purging, id)
end

-- A handler's children can outlive it, so a root waits until its whole tree has finished.
local function visit_root(id)
  local root = executions.peek(id)
  local must_wait = root and (root.tree_open or (root.is_earlier_run and runs.is_needed(root)))
  if not must_wait then return visit(id) end
  budget = budget - 1
  redis.call("ZADD", keys.expiring, clock.now + math.min(step.retention_ms, RECHECK_MS) + 1, id)
end

-- Visit some children of the execution on top of the stack, or delete it if it has none left.
local function descend(id)
  local execution = executions.peek(id)
  -- Earlier runs go first, or a new execution with this id could be given the id of one of them.
  if has_earlier_runs(execution) then return visit(runs.take_oldest(execution)) end
  local count = execution and execution.large_responses and 1 or RESPONSES_AT_ONCE
  local responses = redis.call("LPOP", keys.responses .. id, count)
  if not responses then
    if delete(id) then redis.call("RPOP", keys.purging) end
    return
  end
  local parent_id = ids.without_run(id)
  for _, response in ipairs(responses) do
    budget = budget - #response / 20000
    local member = completion.member_of(response)
    if ids.is_child(member) then visit(parent_id .. "." .. member) end
  end
end

-- Start on a page of the roots whose score in `index` is at most `latest`. Returns whether there
-- were any.
local function start_on_roots(index, latest)
  local roots = redis.call("ZRANGEBYSCORE", index, "-inf", latest, "LIMIT", 0, 100)
  if #roots > 0 then redis.call("ZREM", index, unpack(roots)) end
  for _, id in ipairs(roots) do
    if not pcall(visit_root, id) then
      redis.log(redis.LOG_WARNING, "stele: cannot delete " .. id)
    end
  end
  return #roots > 0
end

local ended_by = clock.now - step.retention_ms
while budget > 0 do
  budget = budget - 1
  local id = redis.call("LINDEX", keys.purging, -1)
  if id then
    if not pcall(descend, id) then redis.call("LREM", keys.purging, -1, id) end
  elseif not (start_on_roots(keys.expiring, clock.now) or start_on_roots(keys.ended, ended_by)) then
    return "done"
  end
end
return "more"
