-- Creating an execution from a `New`.
local creation = {}

-- Put a new or reopened execution where it waits.
function creation.enter(execution)
  if execution.kind == "workflow" then write_buffer.add("ZADD", keys.workflows, clock.text, execution.id) end
  if execution.kind == "stub" then
    stubs.open(execution)
  elseif execution.start_at and execution.start_at > clock.now then
    timers.hold(execution, execution.start_at)
  else
    queues.ready(execution)
  end
end

-- Returns nothing if the id is taken.
function creation.create(new, parent)
  local execution = {
    id = new.id, name = new.name, version = new.version, kind = new.kind, failure = new.failure,
    start_at = new.start_at, paused = new.paused, on_cancel = new.on_cancel,
    queue = new.queue, partition = new.partition, approval = new.approval, request = new.request,
    first_event = clock.stamp(new.created),
  }
  execution.created = parent and math.max(clock.now, parent.created) or clock.now -- see trees.parent
  if redis.call("RPUSH", keys.history .. execution.id, execution.first_event) > 1 then
    redis.call("RPOP", keys.history .. execution.id)
    return
  end
  executions.adopt(execution)
  counters.add(keys.usage, execution.version, 1) -- code that no stored execution is on can be deleted
  if new.kind == "external" then
    -- Pollers may ask for one workflow's tasks only, and a task that comes back keeps its place.
    execution.queue = execution.name .. " " .. (parent and parent.name or "")
    execution.place = clock.order()
    execution.attempts = new.attempts
    write_buffer.add("ZADD", keys.tasks, execution.place, execution.id)
  end
  creation.enter(execution)
  return execution
end

function creation.create_root(new)
  local execution = assert(creation.create(new), "its id has a history, but no state")
  execution.order = clock.order()
  execution.retention = new.retention_ms
  status_index.add(execution)
  counters.add(keys.meta, "roots", 1)
  request_index.expedite(execution.id)
  return execution
end

return creation
