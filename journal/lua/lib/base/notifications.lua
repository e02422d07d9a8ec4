-- Notifications tell processes to look at Redis again. One may be lost without harm, as lease
-- renewals and maintenance find the same things a little later.
--
-- `for_sender` lists the executions about which this batch's own sender is notified, in its reply.
local notifications = { for_sender = {} }

local STREAM_TTL_MS = 60000
local STREAM_LENGTH = 1000
local topics -- to broadcast, as a set
local changed_streams -- the ids of their roots, as a set
local by_holder = {} -- another process -> the ids of the executions that it should look at

-- Notify every process. `topic` is "work", "tasks", "timer" or "catalog".
function notifications.broadcast(topic)
  topics = topics or {}
  topics[topic] = true
end

-- Tell the holder of an execution's lease that something about it has changed.
function notifications.notify_holder(execution)
  if execution.notified == execution.token then return end
  execution.notified = execution.token
  local holder = string.match(execution.token, "^[^.]*")
  if holder ~= batch.holder and not by_holder[holder] then by_holder[holder] = {} end
  table.insert(by_holder[holder] or notifications.for_sender, execution.id)
end

-- Wake the readers of a tree's stream.
function notifications.stream_changed(root_id)
  changed_streams = changed_streams or {}
  changed_streams[root_id] = true
end

-- Take back the sender's notification about an execution, as it has just polled that.
function notifications.withdraw(execution)
  local for_sender = notifications.for_sender
  for i = 1, #for_sender do
    if for_sender[i] == execution.id then return table.remove(for_sender, i) end
  end
end

function notifications.flush()
  if changed_streams then
    local message = cjson.encode(changed_streams)
    redis.call("XADD", keys.stream_changes, "MAXLEN", "~", shared.KEPT_CHANGES, "*", "ids", message)
    redis.call("PEXPIRE", keys.stream_changes, STREAM_TTL_MS)
  end
  if topics then
    local message = cjson.encode(topics)
    redis.call("XADD", keys.notifications, "MAXLEN", "~", STREAM_LENGTH, "*", "signal", message)
  end
  for holder, changed in pairs(by_holder) do
    local stream = keys.holder_notifications .. holder
    local message = cjson.encode({ look = changed })
    redis.call("XADD", stream, "MAXLEN", "~", STREAM_LENGTH, "*", "signal", message)
    redis.call("PEXPIRE", stream, STREAM_TTL_MS)
  end
end

return notifications
