-- Turns by key. The work of a line whose name ends in " turns" is also in a lane for its key, and
-- `turns:<line>` has each lane by when it may go next.
local partitions = {}

local WAKE_AT_ONCE = 500
local looks = 500 -- at lanes that must wait, in one batch

local function partition_key(queue, partition)
  return keys.partition .. queue .. " " .. partition
end

function partitions.is_partitioned(queue)
  return string.sub(queue, -6) == " turns"
end

function partitions.join(execution, order)
  redis.call("ZADD", partition_key(execution.queue, execution.partition), execution.old_place or order, execution.id)
  local is_new = redis.call("ZADD", keys.round_robin .. execution.queue, "NX", order, execution.partition) == 1
  if is_new then notifications.broadcast("work") end
end

-- Whether the lane still holds any.
local function remove(queue, partition, id)
  redis.call("ZREM", partition_key(queue, partition), id)
  if redis.call("EXISTS", partition_key(queue, partition)) == 1 then return true end
  redis.call("ZREM", keys.round_robin .. queue, partition)
end

function partitions.leave(execution)
  remove(execution.queue, execution.partition, execution.id)
end

-- Take the id whose turn it is out of its lane. If every lane must wait, returns nothing and the
-- time at which the first may go. A lane that waits is not looked at again until it is woken.
function partitions.next(queue)
  local round_robin, name = keys.round_robin .. queue, string.match(queue, "^%S*")
  while looks > 0 do
    local partition, turn = unpack(redis.call("ZRANGE", round_robin, 0, 0, "WITHSCORES"))
    if not partition or turn == "inf" then return nil, math.huge end
    if tonumber(turn) > clock.order() then return nil, math.ceil(turn / 1000) end
    local later = permits.wait_until(name, partition)
    if not later then
      local id = redis.call("ZRANGE", partition_key(queue, partition), 0, 0)[1]
      if remove(queue, partition, id or "") then redis.call("ZADD", round_robin, clock.order(), partition) end
      return id
    end
    redis.call("ZADD", round_robin, math.max(later * 1000, clock.order() + 1000), partition)
    looks = looks - 1
  end
  notifications.broadcast("work")
end

function partitions.wake(queue, partition)
  redis.call("ZADD", keys.round_robin .. queue, "XX", "LT", clock.order(), partition)
end

-- Wake a page of the line's lanes, and leave the rest to a follow-up.
function partitions.wake_all(queue, cursor)
  local page = redis.call("ZSCAN", keys.round_robin .. queue, cursor or "0", "COUNT", WAKE_AT_ONCE)
  for i = 1, #page[2], 2 do partitions.wake(queue, page[2][i]) end
  if page[1] ~= "0" then follow_ups.add("lanes", queue, page[1]) end
end

return partitions
