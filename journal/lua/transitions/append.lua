-- Add events to a history and lines to its log, and do what the events call for.
local x = lease.writer(step)
if not x then return "lease_lost" end
if step.events and not approvals.holds(x) then return "not_approved" end

local starts, launches = 0, 0
for _, effect in ipairs(step.effects or {}) do
  if effect.effect == "start_child" then starts = starts + 1 end
  if effect.effect == "start_root" then launches = launches + 1 end
end

local root
if starts + launches > 0 then
  local refusal
  root, refusal = growth.admit(x, starts, launches)
  if refusal then return refusal end
end
x.cancel_is_news = nil

local function answer(effect, refusal)
  ending.respond(x, effect.member, refusal and '{"err":"' .. refusal .. '"}' or '{"ok":null}')
end

local function start(new)
  if starting.create(new, x) then return trees.count_start(root, new.id, new.created) end
  local reason = "An older execution still has this child's id. Use another id for its parent."
  local _, member = execution.parent_of(new.id)
  ending.respond(x, member, ending.failure(new.failure, "uncategorized", reason))
end

local function reopen(child)
  reopening.reopen(child)
  trees.count_start((trees.root(x)), child.id, "")
end

for _, effect in ipairs(step.effects or {}) do
  local kind = effect.effect
  -- No retry goes back past a step, so the sets that were closed before it stay closed.
  if x.has_sealed and (kind == "start_child" or kind == "start_timer") then answers.sweep(x) end
  if kind == "start_child" then
    start(effect.new)
  elseif kind == "start_timer" then
    delays.set(x, effect.member, effect.due)
  elseif kind == "cancel_member" then
    local child, force = execution.find(x.id .. "." .. effect.member), x.cancel == "force"
    if not child then
      cancelling.delay(x, effect.member)
    elseif not cancelling.refusal(child, force) then
      cancelling.begin(child, force)
    end
  elseif kind == "reopen_child" then
    local child = execution.find(x.id .. "." .. effect.member)
    if child and child.state == "finished" then reopen(child) end
  elseif kind == "seal_join_set" then
    answers.seal(x, effect.name)
  elseif kind == "start_root" then
    local other = execution.find(effect.new.id)
    if not other then starting.create_root(effect.new) end
    answer(effect, other and other.request ~= effect.new.request and "conflict")
  elseif kind == "give_answer" then
    local stub = execution.find(effect.id)
    local conflict = not stub or stubs.conflicts(stub, effect.result)
    if not conflict then stubs.answer(stub, effect.result, clock.now) end
    answer(effect, conflict and "conflict")
  end
end

if step.events then
  for i = 1, #step.events do step.events[i] = clock.stamp(step.events[i]) end
  redis.call("RPUSH", keys.history .. x.id, unpack(step.events))
end
execution.log(x, step.logs)
if step.position then x.waits_on = step.waits_on end
if step.code_version then execution.move(x, step.code_version) end
return "appended"
