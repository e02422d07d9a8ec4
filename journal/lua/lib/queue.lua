-- Runnable work: a line for each function, and for each pool an index of the lines that hold any.
--
-- The index is in order of turns: a line that has given work goes to the back. Pollers take the
-- oldest task first, so their index is by each line's oldest. A line that flow control holds back
-- has an infinite score, and costs nothing until a permit, a timer or a new limit wakes it.
--
-- What becomes runnable during a batch is kept aside until the batch ends. If the sender has
-- room, and nothing older that it could run is waiting, it is handed over and never joins a line.
local queue = {}

local PAGE = "100"
local fresh = {}
local exhausted = {} -- lines that have no more to give in this batch
local has_begun, wait_until = gates.has_begun, gates.wait_until

-- The activity pool needs a slot, the workflow pool only memory, and the external pool a poller.
local POOLS = {
  activity = "activity", handler = "activity", workflow = "workflow", stub = "workflow",
  external = "external",
}

local function pool_of(x)
  return POOLS[x.kind]
end

local function line_of(pool, name)
  return keys.line .. pool .. ":" .. name
end

local function name_of(x)
  return has_begun(x) and x.name .. gates.BEGUN or x.line or x.name
end

-- Give a line its next place in the index, or take it out if it is empty.
local function reindex(pool, name)
  local head = redis.call("ZRANGE", line_of(pool, name), "0", "0", "WITHSCORES")
  if #head == 0 then
    redis.call("ZREM", keys.lines .. pool, name)
  else
    local place = pool == "external" and head[2] or digits(clock.order())
    redis.call("ZADD", keys.lines .. pool, place, name)
  end
  return #head > 0
end

-- `held:<function>` lists the lines that are held, or that have lanes which may be.
local function mark_held(pool, name)
  redis.call("SADD", keys.held .. string.match(name, "^%S*"), pool .. " " .. name)
end

local function hold(pool, name, wake_at)
  redis.call("ZADD", keys.lines .. pool, "XX", "inf", name)
  mark_held(pool, name)
  if wake_at < math.huge then timers.wake_function(string.match(name, "^%S*"), wake_at) end
end

-- Have the function's held lines looked at again, and in them the set of lanes `woken`.
function queue.wake(function_name, woken)
  local key = keys.held .. function_name
  for _, entry in ipairs(redis.call("SMEMBERS", key)) do
    local pool, name = string.match(entry, "^(%S+) (.*)$")
    local has_lanes = reindex(pool, name) and lanes.divide(name)
    if not has_lanes then
      redis.call("SREM", key, entry)
    elseif woken[permits.EVERY_LANE] then
      lanes.wake_all(name)
    else
      for lane in pairs(woken) do lanes.wake(name, lane) end
    end
    signals.announce(pool == "external" and "tasks" or "work")
  end
end

function queue.ready(x)
  x.state = x.paused and "paused" or "queued"
  if x.paused then return end
  x.fresh = true
  fresh[#fresh + 1] = x
end

function queue.remove(x)
  if x.fresh then
    x.fresh = false
  else
    local pool, name = pool_of(x), name_of(x)
    redis.call("ZREM", line_of(pool, name), x.id)
    local keeps_turn = pool ~= "external" and redis.call("EXISTS", line_of(pool, name)) == 1
    if not keeps_turn then reindex(pool, name) end
    if lanes.divide(name) then lanes.leave(x) end
  end
end

-- Up to `most` lines that the taker can run, in the order of the index.
local function next_lines(pool, most, taker)
  local found, passed = {}, 0
  repeat
    local names = redis.call(
      "ZRANGEBYSCORE", keys.lines .. pool, "-inf", "(inf", "LIMIT", digits(passed), PAGE)
    passed = passed + #names
    for _, name in ipairs(names) do
      if #found < most and not exhausted[name] and taker.runs(name) then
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

local function hand_over_line(pool, name, most, taker)
  local line, taken = line_of(pool, name), {}
  local oldest = not lanes.divide(name) and redis.call("ZRANGE", line, "0", digits(most - 1))
  local id, wake_at
  while #taken < most and taker.room(pool) > 0 and not wait_until(name) do
    if oldest then id = oldest[#taken + 1] else id, wake_at = lanes.next(name) end
    if not id then
      exhausted[name] = not oldest
      break
    end
    taker.take(id, pool)
    taken[#taken + 1] = id
  end
  if #taken > 0 then redis.call("ZREM", line, unpack(taken)) end
  if not reindex(pool, name) or oldest then return end
  if wake_at then hold(pool, name, wake_at) else mark_held(pool, name) end
end

-- Lines share the taker's room evenly, so that no function starves the others.
local function hand_over_waiting(pool, taker)
  while taker.room(pool) > 0 do
    local names = next_lines(pool, taker.room(pool), taker)
    if #names == 0 then return end
    for i, name in ipairs(names) do
      local share = math.ceil(taker.room(pool) / (#names - i + 1))
      if share > 0 then hand_over_line(pool, name, share, taker) end
    end
  end
end

-- Strictly by age, across lines: each gives up to where the next oldest begins.
function queue.hand_over_oldest(pool, taker)
  while taker.room(pool) > 0 do
    local name, rival = unpack(next_lines(pool, 2, taker))
    if not name then return end
    local line = line_of(pool, name)
    local limit = rival and redis.call("ZSCORE", keys.lines .. pool, rival) or "+inf"
    local oldest = redis.call("ZRANGEBYSCORE", line, "-inf", limit, "LIMIT", 0, taker.room(pool))
    for _, id in ipairs(oldest) do
      if taker.room(pool) == 0 then break end
      taker.take(id, pool)
      redis.call("ZREM", line, id)
    end
    reindex(pool, name)
  end
end

local joined = {}

local function join_line(x)
  local pool, name, order = pool_of(x), name_of(x), x.place or clock.order()
  local line = line_of(pool, name)
  x.fresh = false
  bulk.add("ZADD", line, digits(x.old_place or order), x.id)
  if x.lane and lanes.divide(name) then lanes.join(x, order) end
  if x.place or not joined[line] then
    local is_new = redis.call("ZADD", keys.lines .. pool, "LT", "CH", order, name) == 1
    if is_new then signals.announce(pool == "external" and "tasks" or "work") end
  end
  joined[line] = true
end

function queue.flush(taker)
  for _, x in ipairs(fresh) do
    local must_queue = x.old_place or (x.lane and not has_begun(x)) -- to take its place or turn
    if x.fresh and must_queue then join_line(x) end
  end
  bulk.flush()
  for name, woken in pairs(permits.returned) do queue.wake(name, woken) end
  hand_over_waiting("activity", taker)
  hand_over_waiting("workflow", taker)
  joined = {}
  for _, x in ipairs(fresh) do
    if x.fresh then
      local pool, name = pool_of(x), name_of(x)
      if taker.room(pool) > 0 and taker.runs(name) and not wait_until(name) then
        x.fresh = false
        taker.take(x.id, pool)
      else
        join_line(x)
      end
    end
  end
end

return queue
