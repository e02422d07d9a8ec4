-- Runnable work: a line for each function, and for each pool an index of the lines that hold any.
--
-- The index is in order of turns: a line that has given work goes to the back. Pollers take the
-- oldest task first, so their index is by each line's oldest. A line that flow control holds back
-- has an infinite score, and costs nothing until a permit, a timer or a new limit wakes it.
--
-- What becomes runnable during a batch is kept aside until the batch ends. If the sender has
-- room, and nothing older that it could run is waiting, it is handed over and never joins a line.
local queues = {}

local PAGE = "100"
local fresh = {}
local exhausted = {} -- lines that have no more to give in this batch
local has_begun, wait_until = flow_control.has_begun, flow_control.wait_until

-- The activity pool needs a slot, the workflow pool only memory, and the external pool a poller.
local POOLS = {
  activity = "activity", handler = "activity", workflow = "workflow", stub = "workflow",
  external = "external",
}

local function pool_of(execution)
  return POOLS[execution.kind]
end

local function queue_key(pool, name)
  return keys.queue .. pool .. ":" .. name
end

local function name_of(execution)
  return has_begun(execution) and execution.name .. flow_control.BEGUN or execution.queue or execution.name
end

-- Give a line its next place in the index, or take it out if it is empty.
local function reindex(pool, name)
  local head = redis.call("ZRANGE", queue_key(pool, name), "0", "0", "WITHSCORES")
  if #head == 0 then
    redis.call("ZREM", keys.queue_index .. pool, name)
  else
    local place = pool == "external" and head[2] or digits(clock.order())
    redis.call("ZADD", keys.queue_index .. pool, place, name)
  end
  return #head > 0
end

-- `held:<function>` lists the lines that are held, or that have lanes which may be.
local function mark_held(pool, name)
  redis.call("SADD", keys.held .. string.match(name, "^%S*"), pool .. " " .. name)
end

local function hold(pool, name, wake_at)
  redis.call("ZADD", keys.queue_index .. pool, "XX", "inf", name)
  mark_held(pool, name)
  if wake_at < math.huge then timers.wake_function(string.match(name, "^%S*"), wake_at) end
end

-- Have the function's held lines looked at again, and in them the set of lanes `woken`.
function queues.wake(function_name, woken)
  local key = keys.held .. function_name
  for _, entry in ipairs(redis.call("SMEMBERS", key)) do
    local pool, name = string.match(entry, "^(%S+) (.*)$")
    local has_partitions = reindex(pool, name) and partitions.is_partitioned(name)
    if not has_partitions then
      redis.call("SREM", key, entry)
    elseif woken[permits.EVERY_PARTITION] then
      partitions.wake_all(name)
    else
      for partition in pairs(woken) do partitions.wake(name, partition) end
    end
    notifications.broadcast(pool == "external" and "tasks" or "work")
  end
end

function queues.ready(execution)
  execution.state = execution.paused and "paused" or "queued"
  if execution.paused then return end
  execution.fresh = true
  fresh[#fresh + 1] = execution
end

function queues.remove(execution)
  if execution.fresh then
    execution.fresh = false
  else
    local pool, name = pool_of(execution), name_of(execution)
    redis.call("ZREM", queue_key(pool, name), execution.id)
    local keeps_turn = pool ~= "external" and redis.call("EXISTS", queue_key(pool, name)) == 1
    if not keeps_turn then reindex(pool, name) end
    if partitions.is_partitioned(name) then partitions.leave(execution) end
  end
end

-- Up to `most` lines that the taker can run, in the order of the index.
local function next_queues(pool, most, recipient)
  local found, passed = {}, 0
  repeat
    local names = redis.call(
      "ZRANGEBYSCORE", keys.queue_index .. pool, "-inf", "(inf", "LIMIT", digits(passed), PAGE)
    passed = passed + #names
    for _, name in ipairs(names) do
      if #found < most and not exhausted[name] and recipient.runs(name) then
        local wake_at = wait_until(name)
        if wake_at then
          hold(pool, name, wake_at)
          passed = passed - 1 -- it has left the range that is being paged
        else
          found[#found + 1] = name
        end
      end
    end
  until #found == most or #names < tonumber(PAGE)
  return found
end

local function hand_over_queue(pool, name, most, recipient)
  local queue, taken = queue_key(pool, name), {}
  local oldest = not partitions.is_partitioned(name) and redis.call("ZRANGE", queue, "0", digits(most - 1))
  local id, wake_at
  while #taken < most and recipient.room(pool) > 0 and not wait_until(name) do
    if oldest then id = oldest[#taken + 1] else id, wake_at = partitions.next(name) end
    if not id then
      exhausted[name] = not oldest
      break
    end
    recipient.take(id, pool)
    taken[#taken + 1] = id
  end
  if #taken > 0 then redis.call("ZREM", queue, unpack(taken)) end
  if not reindex(pool, name) or oldest then return end
  if wake_at then hold(pool, name, wake_at) else mark_held(pool, name) end
end

-- Lines share the taker's room evenly, so that no function starves the others.
local function hand_over_waiting(pool, recipient)
  while recipient.room(pool) > 0 do
    local names = next_queues(pool, recipient.room(pool), recipient)
    if #names == 0 then return end
    for i, name in ipairs(names) do
      local share = math.ceil(recipient.room(pool) / (#names - i + 1))
      if share > 0 then hand_over_queue(pool, name, share, recipient) end
    end
  end
end

-- Strictly by age, across lines: each gives up to where the next oldest begins.
function queues.hand_over_oldest(pool, recipient)
  while recipient.room(pool) > 0 do
    local name, rival = unpack(next_queues(pool, 2, recipient))
    if not name then return end
    local queue = queue_key(pool, name)
    local limit = rival and redis.call("ZSCORE", keys.queue_index .. pool, rival) or "+inf"
    local oldest = redis.call("ZRANGEBYSCORE", queue, "-inf", limit, "LIMIT", 0, recipient.room(pool))
    for _, id in ipairs(oldest) do
      if recipient.room(pool) == 0 then break end
      recipient.take(id, pool)
      redis.call("ZREM", queue, id)
    end
    reindex(pool, name)
  end
end

local joined = {}

local function enqueue(execution)
  local pool, name, order = pool_of(execution), name_of(execution), execution.place or clock.order()
  local queue = queue_key(pool, name)
  execution.fresh = false
  write_buffer.add("ZADD", queue, digits(execution.old_place or order), execution.id)
  if execution.partition and partitions.is_partitioned(name) then partitions.join(execution, order) end
  if execution.place or not joined[queue] then
    local is_new = redis.call("ZADD", keys.queue_index .. pool, "LT", "CH", order, name) == 1
    if is_new then notifications.broadcast(pool == "external" and "tasks" or "work") end
  end
  joined[queue] = true
end

function queues.flush(recipient)
  for _, execution in ipairs(fresh) do
    local must_queue = execution.old_place or (execution.partition and not has_begun(execution)) -- to take its place or turn
    if execution.fresh and must_queue then enqueue(execution) end
  end
  write_buffer.flush()
  for name, woken in pairs(permits.returned) do queues.wake(name, woken) end
  hand_over_waiting("activity", recipient)
  hand_over_waiting("workflow", recipient)
  joined = {}
  for _, execution in ipairs(fresh) do
    if execution.fresh then
      local pool, name = pool_of(execution), name_of(execution)
      if recipient.room(pool) > 0 and recipient.runs(name) and not wait_until(name) then
        execution.fresh = false
        recipient.take(execution.id, pool)
      else
        enqueue(execution)
      end
    end
  end
end

return queues
