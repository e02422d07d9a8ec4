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

-- Returns nothing if the id is taken.
function starting.create(new, parent)
  local x = {
    id = new.id, name = new.name, version = new.version, kind = new.kind, failure = new.failure,
    start_at = new.start_at, paused = new.paused, on_cancel = new.on_cancel,
    line = new.line, lane = new.lane, approval = new.approval, request = new.request,
    first_event = clock.stamp(new.created),
  }
  x.created = parent and math.max(clock.now, parent.created) or clock.now -- see trees.parent
  if redis.call("RPUSH", keys.history .. x.id, x.first_event) > 1 then
    redis.call("RPOP", keys.history .. x.id)
    return
  end
  execution.adopt(x)
  tally.add(keys.usage, x.version, 1) -- code that no stored execution is on can be deleted
  if new.kind == "external" then
    -- Pollers may ask for one workflow's tasks only, and a task that comes back keeps its place.
    x.line = x.name .. " " .. (parent and parent.name or "")
    x.place = clock.order()
    x.attempts = new.attempts
    bulk.add("ZADD", keys.tasks, x.place, x.id)
  end
  starting.enter(x)
  return x
end

function starting.create_root(new)
  local x = assert(starting.create(new), "its id has a history, but no state")
  x.order = clock.order()
  x.retention = new.retention_ms
  shelves.add(x)
  tally.add(keys.meta, "roots", 1)
  actions.expedite(x.id)
  return x
end

return starting
