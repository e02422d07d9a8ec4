-- Those who have asked for an execution's outcome, besides its first sender.
-- `readers:<id>` has where in the list each reply list's `await` is, so that it has only one.
local waiters = {}

local PAGE, PAGE_BYTES = 500, 1024 * 1024

-- A reader that awaits again takes the place of its earlier request. A repeated submit does not.
function waiters.add(execution, source, is_await)
  local key = keys.waiters .. execution.id
  local waiter = cjson.encode({ invocation = source.invocation, reply_to = source.reply_to })
  local position = is_await and redis.call("HGET", keys.readers .. execution.id, source.reply_to)
  if position then
    redis.call("LSET", key, position, waiter)
  else
    position = redis.call("RPUSH", key, waiter) - 1
    if is_await then redis.call("HSET", keys.readers .. execution.id, source.reply_to, position) end
  end
  execution.awaited = true
end

-- Reply to a page of them, and leave the rest to a follow-up. The newest go first, as they are
-- the likeliest to be listening still.
function waiters.answer(execution, outcome)
  local key = keys.waiters .. execution.id
  local count = math.max(1, math.min(PAGE, math.floor(PAGE_BYTES / #outcome)))
  local page = redis.call("RPOP", key, count) or {}
  for i = #page, 1, -1 do replies.send(cjson.decode(page[i]), execution.id, execution.name, outcome) end
  memory.add(#page * #outcome)
  redis.call("UNLINK", keys.readers .. execution.id)
  execution.awaited = redis.call("EXISTS", key) == 1 or nil
  if execution.awaited then follow_ups.add("waiters", execution.id) end
end

return waiters
