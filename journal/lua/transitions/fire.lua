-- Fire some of the timers that are due. Says how long it is until the next.
local MOST = 250

local function fire(name)
  timers.clear(name)
  if name == timers.WORKERS then return signals.announce("work") end
  local id, member = string.match(name, "^(%S+) ?(.*)$")
  local x = execution.find(id)
  if x and member ~= "" then
    ending.respond(x, member, '{"ok":null}')
  elseif x and x.state == "scheduled" then
    queue.ready(x)
  elseif x and x.state == "running" and x.kind == "external" then
    locks.lapse(x)
  end
end

local due = redis.call("ZRANGEBYSCORE", keys.timers, "-inf", clock.now, "LIMIT", 0, MOST)
for _, name in ipairs(due) do execution.alone(fire, name) end
local soonest = redis.call("ZRANGE", keys.timers, 0, 0, "WITHSCORES")[2]
return soonest and { wait_ms = math.min(math.max(soonest - clock.now, 0), 60000) } or "none"
