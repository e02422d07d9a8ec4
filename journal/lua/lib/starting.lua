-- Creating an execution from a `New`.
local starting = {}

-- Put a new or reopened execution where it waits.
function starting.enter(x)
  if x.kind == "workflow" then bulk.add("ZADD", keys.workflows, clock.text, x.id) end
  if x.kind == "stub" then
    stubs.open(x)
  elseif x.start_at and x.start_at > clock.now then
    timers.hold(x, x.start_at)
  else
    queue.ready(x)
  end
end

function starting.shelve(x, order)
  x.order = order
  shelves.add(x)
  tally.add(keys.meta, "roots", 1)
end

function starting.create(new)
  local x = {
    id = new.id, name = new.name, version = new.version, kind = new.kind, failure = new.failure,
    created = clock.now, start_at = new.start_at, paused = new.paused, on_cancel = new.on_cancel,
    line = new.line, lane = new.lane, approval = new.approval, request = new.request,
    first_event = clock.stamp(new.created),
  }
  redis.call("RPUSH", keys.history .. x.id, x.first_event)
  execution.adopt(x)
  tally.add(keys.usage, x.version, 1) -- code that no stored execution is on can be deleted
  if new.kind == "external" then
    -- Pollers may ask for one workflow's tasks only, and a task that comes back keeps its place.
    local parent_id = execution.parent_of(x.id)
    local parent = parent_id and execution.find(parent_id)
    x.line = x.name .. " " .. (parent and parent.name or "")
    x.place = clock.order()
    x.attempts = new.attempts
    bulk.add("ZADD", keys.tasks, x.place, x.id)
  end
  starting.enter(x)
  return x
end

function starting.create_root(new)
  local x = starting.create(new)
  starting.shelve(x, clock.order())
  x.retention = new.retention_ms
  return x
end

return starting
