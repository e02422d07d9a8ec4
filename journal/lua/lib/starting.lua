-- Creating an execution from a `New`.
local starting = {}

-- Put a new or reopened execution where it waits.
function starting.enter(x)
  if x.kind == "workflow" then bulk.add("ZADD", keys.workflows, clock.text, x.id) end
  if x.kind == "stub" then
    stubs.open(x)
  elseif x.start_at and tonumber(x.start_at) > clock.now then
    timers.hold(x, tonumber(x.start_at))
  else
    queue.ready(x)
  end
end

function starting.shelve(x, order)
  execution.set(x, "order", order)
  shelves.add(x)
  tally.add(keys.meta, "roots", 1)
end

function starting.create(new)
  local x, set = execution.blank(new.id), execution.set
  x.first_event = clock.stamp(new.created)
  redis.call("RPUSH", keys.history .. x.id, x.first_event)
  set(x, "name", new.name)
  execution.set_version(x, new.version)
  set(x, "kind", new.kind)
  set(x, "failure", new.failure)
  set(x, "on_cancel", new.on_cancel)
  set(x, "line", new.line)
  set(x, "lane", new.lane)
  set(x, "approval", new.approval)
  set(x, "request", new.request)
  set(x, "created", clock.text)
  set(x, "start_at", new.start_at)
  set(x, "paused", new.paused and 1)
  if new.kind == "external" then
    -- Pollers may ask for one workflow's tasks only, and a task that comes back keeps its place.
    local parent_id = execution.parent_of(x.id)
    local parent = parent_id and execution.find(parent_id)
    set(x, "line", x.name .. " " .. (parent and parent.name or ""))
    set(x, "place", clock.order())
    set(x, "attempts", new.attempts)
    bulk.add("ZADD", keys.tasks, x.place, x.id)
  end
  starting.enter(x)
  return x
end

function starting.create_root(new)
  local x = starting.create(new)
  starting.shelve(x, clock.order())
  execution.set(x, "retention", new.retention_ms)
  return x
end

return starting
