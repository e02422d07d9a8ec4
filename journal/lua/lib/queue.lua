-- Runnable work: a line for each function, and for each pool an index of the lines that hold any.
--
-- What becomes runnable during a batch is kept aside until the batch ends. If the sender has
-- room, and nothing older that it could run is waiting, it is handed over and never joins a line.
local queue = {}

local PAGE = 100
local fresh = {}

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

local function reindex(pool, name)
  local head = redis.call("ZRANGE", line_of(pool, name), 0, 0, "WITHSCORES")
  if #head == 0 then
    redis.call("ZREM", keys.lines .. pool, name)
  else
    redis.call("ZADD", keys.lines .. pool, head[2], name)
  end
end

function queue.ready(x)
  if x.paused then return execution.set(x, "state", "paused") end
  execution.set(x, "state", "queued")
  x.fresh = true
  fresh[#fresh + 1] = x
end

function queue.remove(x)
  if x.fresh then
    x.fresh = false
  else
    redis.call("ZREM", line_of(pool_of(x), x.line or x.name), x.id)
    reindex(pool_of(x), x.line or x.name)
  end
end

-- Up to `most` lines that the taker can run, those with the oldest work first.
local function oldest_lines(pool, most, taker)
  local found, from = {}, 0
  repeat
    local names = redis.call("ZRANGE", keys.lines .. pool, from, from + PAGE - 1)
    for _, name in ipairs(names) do
      if #found < most and taker.runs(name) then found[#found + 1] = name end
    end
    from = from + PAGE
  until #found == most or #names < PAGE
  return found
end

-- Lines share the taker's room evenly, so that no function starves the others.
local function hand_over_waiting(pool, taker)
  while taker.room(pool) > 0 do
    local names = oldest_lines(pool, taker.room(pool), taker)
    if #names == 0 then return end
    for i, name in ipairs(names) do
      local line, taken = line_of(pool, name), {}
      local share = math.ceil(taker.room(pool) / (#names - i + 1))
      for _, id in ipairs(share > 0 and redis.call("ZRANGE", line, 0, share - 1) or {}) do
        if taker.room(pool) == 0 or not taker.runs(name) then break end
        taker.take(id, pool)
        taken[#taken + 1] = id
      end
      if #taken > 0 then redis.call("ZREM", line, unpack(taken)) end
      reindex(pool, name)
    end
  end
end

-- Strictly by age, across lines: each gives up to where the next oldest begins.
function queue.hand_over_oldest(pool, taker)
  while taker.room(pool) > 0 do
    local name, rival = unpack(oldest_lines(pool, 2, taker))
    if not name then return end
    local line, limit = line_of(pool, name), rival and redis.call("ZSCORE", keys.lines .. pool, rival)
    for _, id in ipairs(redis.call("ZRANGEBYSCORE", line, "-inf", limit or "+inf", "LIMIT", 0, taker.room(pool))) do
      if taker.room(pool) == 0 then break end
      taker.take(id, pool)
      redis.call("ZREM", line, id)
    end
    reindex(pool, name)
  end
end

function queue.flush(taker)
  hand_over_waiting("activity", taker)
  hand_over_waiting("workflow", taker)
  local joined = {}
  for _, x in ipairs(fresh) do
    if x.fresh then
      x.fresh = false
      local pool = pool_of(x)
      if taker.room(pool) > 0 and taker.runs(x.line or x.name) then
        taker.take(x.id, pool)
      else
        local name = x.line or x.name
        local line, order = line_of(pool, name), x.place or clock.order()
        bulk.add("ZADD", line, order, x.id)
        if x.place or not joined[line] then
          local is_new = redis.call("ZADD", keys.lines .. pool, "LT", order, name) == 1
          if is_new then signals.announce(pool == "external" and "tasks" or "work") end
        end
        joined[line] = true
      end
    end
  end
end

return queue
