-- Delete some of the trees of executions whose retention has passed.
--
-- A tree goes leaves first, so its root's id stays taken until none of its children's is left.
-- The list `purging` is a stack of the executions on the way down, and each one's responses name
-- the children that remain, so any dispatcher can carry on from here.
local work = 500 -- executions, with a large response counting as many
local POP = 16
local RECHECK_MS = 60000

-- Returns false if it needs another turn.
local function delete(id)
  local execution = executions.peek(id)
  if execution and execution.keeps_answers then
    work = work - 100
    executions.find(id)
    local more = answers.reject_unread(execution, "0")
    write_buffer.flush() -- its log lines, which would otherwise be written after its log is deleted
    if more then return false end
  end
  executions.forget(id)
  redis.call("UNLINK", keys.execution .. id, keys.history .. id, keys.logs .. id)
  if not execution then return true end -- a child that was retried has two responses
  if execution.kind == "workflow" then redis.call("UNLINK", keys.answered .. id) end
  if execution.awaited then redis.call("UNLINK", keys.waiters .. id) end
  counters.add(keys.usage, execution.version, -1)
  if execution.kind == "external" then redis.call("ZREM", keys.tasks, id) end
  if execution.order then
    status_index.forget(id, execution.name, execution.outcome)
    counters.add(keys.meta, "roots", -1)
  end
  return true
end

local function visit(id)
  work = work - 1
  if redis.call("EXISTS", keys.responses .. id) == 0 and delete(id) then return end
  redis.call("RPUSH", keys.purging, id)
end

-- A handler's children can outlive it, and its id stays taken until they have ended.
local function visit_root(id)
  local root = executions.peek(id)
  if not (root and root.tree_open) then return visit(id) end
  work = work - 1
  redis.call("ZADD", keys.expiring, clock.now + math.min(step.retention_ms, RECHECK_MS) + 1, id)
end

local function descend(id)
  local large = (executions.peek(id) or {}).large_responses
  local responses = redis.call("LPOP", keys.responses .. id, large and 1 or POP)
  if not responses then
    return delete(id) and redis.call("RPOP", keys.purging)
  end
  for _, response in ipairs(responses) do
    local member = string.match(response, '"member":"([^"]*)"')
    work = work - #response / 20000
    if string.match(member, "^[ogn]:.*_%d+$") then visit(id .. "." .. member) end
  end
end

local function begin(index, latest)
  local ids = redis.call("ZRANGEBYSCORE", index, "-inf", latest, "LIMIT", 0, 100)
  if #ids > 0 then redis.call("ZREM", index, unpack(ids)) end
  for _, id in ipairs(ids) do
    if not pcall(visit_root, id) then redis.log(redis.LOG_WARNING, "stele: cannot delete " .. id) end
  end
  return #ids > 0
end

local ended_by = clock.now - step.retention_ms
while work > 0 do
  work = work - 1
  local id = redis.call("LINDEX", keys.purging, -1)
  if id then
    if not pcall(descend, id) then redis.call("LREM", keys.purging, -1, id) end
  elseif not (begin(keys.expiring, clock.now) or begin(keys.ended, ended_by)) then
    return "done"
  end
end
return "more"
