-- Waiters are the requests for an execution's outcome, besides the one that created it. They are in
-- the list `waiters:<id>`. The hash `readers:<id>` gives the position there of each reply list's
-- `await`, so that a reader who awaits again and again does not make the list grow.
local waiters = {}

local PAGE = 500
local PAGE_BYTES = 1024 * 1024
local MANY_SHARE = 0.05 -- of maxmemory

-- A reader that awaits again takes the place of its earlier request. A repeated submit does not.
-- `alias` is the id that the request gave, if a debounce merged that into this execution.
function waiters.add(execution, source, is_await, alias)
  local key = keys.waiters .. execution.id
  local waiter = cjson.encode({
    invocation = source.invocation, reply_to = source.reply_to, alias = alias,
  })
  local reader = alias and source.reply_to .. " " .. alias or source.reply_to
  local position = is_await and redis.call("HGET", keys.readers .. execution.id, reader)
  if position then
    redis.call("LSET", key, position, waiter)
  else
    position = redis.call("RPUSH", key, waiter) - 1
    if is_await then redis.call("HSET", keys.readers .. execution.id, reader, position) end
  end
  execution.awaited = true
end

-- Reply to a page of waiters, and leave the rest to a follow-up. The newest go first, as they are
-- the likeliest to be listening still.
function waiters.answer(execution, outcome, extra)
  local size = #outcome + #(extra or "")
  local key = keys.waiters .. execution.id
  local count = math.max(1, math.min(PAGE, math.floor(PAGE_BYTES / size)))
  local page = redis.call("RPOP", key, count) or {}
  local id = ids.without_run(execution.id)
  for i = #page, 1, -1 do
    local waiter = cjson.decode(page[i])
    replies.send(waiter, waiter.alias or id, execution.name, outcome, extra)
  end
  memory.add(#page * size)
  execution.replied_bytes = (execution.replied_bytes or 0) + #page * size
  redis.call("UNLINK", keys.readers .. execution.id)
  execution.awaited = redis.call("EXISTS", key) == 1 or nil
  if not execution.awaited then
    execution.replied_bytes = nil
    return
  end
  follow_ups.add("waiters", execution.id)
end

-- Whether Redis has room for another page. Readers may have gone, and then their replies stay for
-- an hour, so once one execution has sent many, the rest wait until Redis is half empty.
function waiters.have_room(execution)
  if not memory.limit() then return true end
  local has_sent_many = (execution.replied_bytes or 0) > memory.limit() * MANY_SHARE
  return memory.share() < (has_sent_many and 0.5 or 1)
end

return waiters
