-- Shares a partitioned queue fairly among the values of its function's `limit_key`.
--
-- The queue's work is also in a partition for each value. Its round robin is a sorted set of the
-- partitions, by when each may go next: in microseconds, or infinity while it waits for a permit.
local partitions = {}

local WAKE_PAGE = 500
local skips_left = 500 -- how many more partitions that must wait this batch may pass over

local function key_of(queue, partition)
  return keys.partition .. queue.name .. " " .. partition
end

-- Add an execution to its partition. A new partition joins the round robin at `order`.
function partitions.add(queue, execution, order)
  local partition = execution.partition
  redis.call("ZADD", key_of(queue, partition), execution.requeue_score or order, execution.id)
  local is_new = redis.call("ZADD", keys.round_robin .. queue.name, "NX", order, partition) == 1
  if is_new then notifications.broadcast("work") end
end

-- Remove an id from a partition. Returns whether the partition still holds any work.
function partitions.remove(queue, partition, id)
  redis.call("ZREM", key_of(queue, partition), id)
  if redis.call("EXISTS", key_of(queue, partition)) == 1 then return true end
  redis.call("ZREM", keys.round_robin .. queue.name, partition)
  return false
end

-- Remove and return the oldest id of the next partition that may go. If all must wait, returns nil
-- and the time at which the first may go. If this batch has searched enough, returns nothing.
function partitions.pop(queue)
  local round_robin = keys.round_robin .. queue.name
  while skips_left > 0 do
    local partition, score = unpack(redis.call("ZRANGE", round_robin, 0, 0, "WITHSCORES"))
    if not partition or score == "inf" then return nil, math.huge end
    if tonumber(score) > clock.order() then return nil, math.ceil(score / 1000) end

    local wake_at = rate_and_concurrency.wait_until(queue.function_name, partition)
    if not wake_at then
      local id = redis.call("ZRANGE", key_of(queue, partition), 0, 0)[1]
      local has_more = partitions.remove(queue, partition, id or "")
      if has_more then redis.call("ZADD", round_robin, clock.order(), partition) end
      return id
    end
    -- The partition is not looked at again before that time, unless it is woken.
    redis.call("ZADD", round_robin, math.max(wake_at * 1000, clock.order() + 1000), partition)
    skips_left = skips_left - 1
  end
  notifications.broadcast("work") -- so that another batch goes on with the search
end

-- Let a waiting partition be looked at again.
function partitions.wake(queue, partition)
  redis.call("ZADD", keys.round_robin .. queue.name, "XX", "LT", clock.order(), partition)
end

-- Wake a page of the queue's partitions, and leave the rest to a follow-up.
function partitions.wake_all(queue, cursor)
  local round_robin = keys.round_robin .. queue.name
  local page = redis.call("ZSCAN", round_robin, cursor or "0", "COUNT", WAKE_PAGE)
  local next_cursor, entries = page[1], page[2]
  for i = 1, #entries, 2 do partitions.wake(queue, entries[i]) end
  if next_cursor ~= "0" then follow_ups.add("partitions", queue.id, next_cursor) end
end

return partitions
