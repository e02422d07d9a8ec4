-- Add events to a history and lines to its log, and do what the events call for.
local x = lease.writer(step)
if not x then return "lease_lost" end
if step.events and not approvals.holds(x) then return "not_approved" end

local function answer(effect, refusal)
  ending.respond(x, effect.member, refusal and '{"err":"' .. refusal .. '"}' or '{"ok":null}')
end

for _, effect in ipairs(step.effects or {}) do
  local kind = effect.effect
  if kind == "start" then
    starting.create(effect.new)
  elseif kind == "timer" and effect.due <= clock.now then
    ending.respond(x, effect.member, '{"ok":null}')
  elseif kind == "timer" then
    timers.set(x.id .. " " .. effect.member, effect.due)
  elseif kind == "stop" then
    local child, force = execution.find(x.id .. "." .. effect.member), x.cancel == "force"
    if not child then
      cancelling.delay(x, effect.member)
    elseif not cancelling.refusal(child, force) then
      cancelling.begin(child, force)
    end
  elseif kind == "reopen" then
    local child = execution.find(x.id .. "." .. effect.member)
    if child and child.state == "finished" then reopening.reopen(child) end
  elseif kind == "seal" then
    stubs.seal(x, effect.name)
  elseif kind == "launch" then
    local other = execution.find(effect.new.id)
    if not other then starting.create_root(effect.new) end
    answer(effect, other and other.request ~= effect.new.request and "conflict")
  elseif kind == "answer" then
    local stub = execution.find(effect.id)
    local conflict = not stub or stubs.conflicts(stub, effect.result)
    if not conflict then stubs.answer(stub, effect.result) end
    answer(effect, conflict and "conflict")
  end
end

if step.events then
  for i = 1, #step.events do step.events[i] = clock.stamp(step.events[i]) end
  redis.call("RPUSH", keys.history .. x.id, unpack(step.events))
end
execution.log(x, step.logs)
if step.position then x.waits_on = step.waits_on end
if step.footing then execution.move(x, step.footing) end
return "appended"
