-- Runnable work: a line for each function, and for each pool an index of the lines that hold any.
--
-- What becomes runnable during a batch is kept aside until the batch ends. If the sender has
-- room, and nothing older that it could run is waiting, it is handed over and never joins a line.
local queue = {}

local PAGE = 100
local fresh = {}
local held_back = {} -- lines that have no more to give in this batch
local has_begun, is_open = gates.has_begun, gates.is_open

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

local function reindex(pool, name)
  local head = redis.call("ZRANGE", line_of(pool, name), "0", "0", "WITHSCORES")
  if #head == 0 then
    redis.call("ZREM", keys.lines .. pool, name)
  else
    redis.call("ZADD", keys.lines .. pool, head[2], name)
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
    redis.call("ZREM", line_of(pool_of(x), name_of(x)), x.id)
    reindex(pool_of(x), name_of(x))
    if lanes.divide(name_of(x)) then lanes.leave(x) end
  end
end

-- Up to `most` lines that the taker can run, those with the oldest work first.
local function oldest_lines(pool, most, taker)
  local found, from = {}, 0
  repeat
    local names = redis.call("ZRANGE", keys.lines .. pool, digits(from), digits(from + PAGE - 1))
    for _, name in ipairs(names) do
      if #found < most and not held_back[name] and taker.runs(name) and is_open(name) then
        found[#found + 1] = name
      end
    end
    from = from + PAGE
  until #found == most or #names < PAGE
  return found
end

local function hand_over_line(pool, name, most, taker)
  local line, taken = line_of(pool, name), {}
  local oldest = not lanes.divide(name) and redis.call("ZRANGE", line, "0", digits(most - 1))
  while #taken < most and taker.room(pool) > 0 and is_open(name) do
    local id
    if oldest then id = oldest[#taken + 1] else id = lanes.next(name) end
    if not id then
      held_back[name] = not oldest
      break
    end
    taker.take(id, pool)
    taken[#taken + 1] = id
  end
  if #taken > 0 then redis.call("ZREM", line, unpack(taken)) end
  reindex(pool, name)
end

-- Lines share the taker's room evenly, so that no function starves the others.
local function hand_over_waiting(pool, taker)
  while taker.room(pool) > 0 do
    local names = oldest_lines(pool, taker.room(pool), taker)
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
    local name, rival = unpack(oldest_lines(pool, 2, taker))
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
  bulk.add("ZADD", line, digits(order), x.id)
  if x.lane and lanes.divide(name) then lanes.join(x, order) end
  if x.place or not joined[line] then
    local is_new = redis.call("ZADD", keys.lines .. pool, "LT", order, name) == 1
    if is_new then signals.announce(pool == "external" and "tasks" or "work") end
  end
  joined[line] = true
end

function queue.flush(taker)
  for _, x in ipairs(fresh) do
    if x.fresh and x.lane and not has_begun(x) then join_line(x) end -- to take its turn
  end
  bulk.flush()
  hand_over_waiting("activity", taker)
  hand_over_waiting("workflow", taker)
  joined = {}
  for _, x in ipairs(fresh) do
    if x.fresh then
      local pool, name = pool_of(x), name_of(x)
      if taker.room(pool) > 0 and taker.runs(name) and is_open(name) then
        x.fresh = false
        taker.take(x.id, pool)
      else
        join_line(x)
      end
    end
  end
end

return queue
