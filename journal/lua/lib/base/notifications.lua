-- Hints to look again. Each may be lost: heartbeats and upkeep find the same things, later.
local notifications = { own = {} }

local STREAM_MS, KEPT = 60000, 1000
local topics, by_holder = nil, {}

-- Tell every process. `what` is "work", "tasks", "timer" or "catalog".
function notifications.broadcast(what)
  topics = topics or {}
  topics[what] = true
end

-- Tell the holder of a lease that something about it changed.
function notifications.notify_holder(execution)
  if execution.told == execution.token then return end
  execution.told = execution.token
  local holder = string.match(execution.token, "^[^.]*")
  if holder ~= batch.holder and not by_holder[holder] then by_holder[holder] = {} end
  table.insert(by_holder[holder] or notifications.own, execution.id)
end

function notifications.flush()
  if topics then
    redis.call("XADD", keys.notifications, "MAXLEN", "~", KEPT, "*", "signal", cjson.encode(topics))
  end
  for holder, ids in pairs(by_holder) do
    local stream = keys.holder_notifications .. holder
    redis.call("XADD", stream, "MAXLEN", "~", KEPT, "*", "signal", cjson.encode({ look = ids }))
    redis.call("PEXPIRE", stream, STREAM_MS)
  end
end

return notifications
