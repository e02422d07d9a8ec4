-- Runnable work: a line for each function, and for each pool an index of the lines that hold any.
--
-- What becomes runnable during a batch is kept aside until the batch ends. If the sender has
-- room, and nothing older that it could run is waiting, it is handed over and never joins a line.
local queue = {}

local PAGE = 100
local fresh = {}

-- Activities need a slot. Everything else that a worker takes is only a matter of memory.
local function pool_of(x)
  return x.kind == "activity" and "activity" or "workflow"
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
    redis.call("ZREM", line_of(pool_of(x), x.name), x.id)
    reindex(pool_of(x), x.name)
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

function queue.flush(taker)
  hand_over_waiting("activity", taker)
  hand_over_waiting("workflow", taker)
  local joined = {}
  for _, x in ipairs(fresh) do
    if x.fresh then
      x.fresh = false
      local pool = pool_of(x)
      if taker.room(pool) > 0 and taker.runs(x.name) then
        taker.take(x.id, pool)
      else
        local line, order = line_of(pool, x.name), clock.order()
        bulk.add("ZADD", line, order, x.id)
        if not joined[line] and redis.call("ZADD", keys.lines .. pool, "NX", order, x.name) == 1 then
          signals.announce("work")
        end
        joined[line] = true
      end
    end
  end
end

return queue
