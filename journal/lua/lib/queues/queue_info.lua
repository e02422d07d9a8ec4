-- Says which queue an execution waits in, and what is known about each queue.
--
-- A queue is a table that lasts for the batch, with these fields:
--   pool           who takes its work: "activity", "workflow" or "external"
--   name           unique in its pool, and otherwise without meaning
--   function_name  the function whose work it holds
--   begun          whether it holds workflows that have begun, which flow control lets through
--   partitioned    whether its work is also in partitions, by the value of a `limit_key`
--   caller         for external tasks, the function of the workflow that called them, or ""
--   app            the Python app whose workers alone may take its work, if any
--   priority       that of all its work, unless that is 0
--   base_name      if it has a priority, the name of the queue for the same work without one
--
-- Most functions have one queue, under their own name. The last seven fields of any other queue are
-- stored in a hash for as long as the queue holds work.
local queue_info = {}

-- The activity pool needs a slot, the workflow pool only memory, and the external pool a poller.
local POOLS = {
  activity = "activity", handler = "activity", workflow = "workflow", stub = "workflow",
  external = "external",
}

local by_id = {}

-- The queue in which an execution waits, or would wait.
function queue_info.of(execution)
  local pool = POOLS[execution.kind]
  local name = execution.begun and execution.name .. " begun" or execution.queue or execution.name
  -- A Python app's runs wait by version, so that a worker with older code can pass them over.
  if execution.app and execution.begun then name = name .. " " .. execution.version end
  local base_name = name
  if execution.priority then name = name .. " priority " .. execution.priority end
  local id = pool .. " " .. name
  local queue = by_id[id]
  -- `find` cannot know these two properties of a queue that was empty when it looked.
  if not queue or queue.priority ~= execution.priority or (execution.app and not queue.app) then
    queue = { id = id, pool = pool, name = name, function_name = execution.name, app = execution.app }
    if execution.priority then
      queue.priority = execution.priority
      queue.base_name = base_name
    end
    if execution.begun then
      queue.begun = true
    elseif execution.queue then
      queue.caller = execution.caller
      queue.partitioned = execution.partition ~= nil or nil
    end
    by_id[id] = queue
  end
  return queue
end

-- The queue with this name in a pool.
function queue_info.find(pool, name)
  local id = pool .. " " .. name
  local queue = by_id[id]
  if not queue then
    local stored = redis.call("HGET", keys.queue_info, id)
    queue = stored and cjson.decode(stored) or format2.queue_properties(pool, name)
    queue.id = id
    queue.pool = pool
    queue.name = name
    by_id[id] = queue
  end
  return queue
end

-- The queue that has this `id`, by which other keys refer to it.
function queue_info.find_by_id(id)
  return queue_info.find(string.match(id, "^(%S+) (.*)$"))
end

function queue_info.store(queue)
  if queue.name == queue.function_name then return end
  local properties = {
    function_name = queue.function_name, begun = queue.begun, partitioned = queue.partitioned,
    caller = queue.caller, app = queue.app, priority = queue.priority, base_name = queue.base_name,
  }
  redis.call("HSET", keys.queue_info, queue.id, cjson.encode(properties))
end

function queue_info.delete(queue)
  if queue.name ~= queue.function_name then redis.call("HDEL", keys.queue_info, queue.id) end
end

return queue_info
