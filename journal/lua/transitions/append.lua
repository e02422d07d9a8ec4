-- Add events to a history and lines to its log, and do what the events call for.
local execution = leases.writer(step)
if not execution then return "lease_lost" end
if step.events and not approvals.holds(execution) then return "not_approved" end

local starts, launches = 0, 0
for _, effect in ipairs(step.effects or {}) do
  if effect.effect == "start_child" then starts = starts + 1 end
  if effect.effect == "start_root" then launches = launches + 1 end
end

local root
if starts + launches > 0 then
  local refusal
  root, refusal = tree_limits.admit(execution, starts, launches)
  if refusal then return refusal end
end
execution.cancel_is_news = nil
if execution.has_parked_delays then timers.unpark(execution) end

local function answer(effect, refusal)
  completion.respond(execution, effect.member, refusal and '{"err":"' .. refusal .. '"}' or '{"ok":null}')
end

local function start(new)
  if creation.create(new, execution) then return trees.count_start(root, new.id, new.created) end
  local reason = "An older execution still has this child's id. Use another id for its parent."
  local _, member = executions.parent_of(new.id)
  completion.respond(execution, member, completion.failure(new.failure, "uncategorized", reason))
end

local function reopen(child)
  reopening.reopen(child)
  trees.count_start((trees.root(execution)), child.id, "")
end

for _, effect in ipairs(step.effects or {}) do
  local kind = effect.effect
  -- No retry goes back past a step, so the sets that were closed before it stay closed.
  if execution.has_sealed and (kind == "start_child" or kind == "start_timer") then answers.sweep(execution) end
  if kind == "start_child" then
    start(effect.new)
  elseif kind == "start_timer" then
    delays.set(execution, effect.member, effect.due)
  elseif kind == "cancel_member" then
    local child, force = executions.find(execution.id .. "." .. effect.member), execution.cancel == "force"
    if not child then
      cancellation.delay(execution, effect.member)
    elseif not cancellation.refusal(child, force) then
      cancellation.begin(child, force)
    end
  elseif kind == "reopen_child" then
    local child = executions.find(execution.id .. "." .. effect.member)
    if child and child.state == "finished" then reopen(child) end
  elseif kind == "seal_join_set" then
    answers.seal(execution, effect.name)
  elseif kind == "start_root" then
    local other = executions.find(effect.new.id)
    if not other then creation.create_root(effect.new) end
    answer(effect, other and other.request ~= effect.new.request and "conflict")
  elseif kind == "give_answer" then
    local stub = executions.find(effect.id)
    local conflict = not stub or stubs.conflicts(stub, effect.result)
    local given = { at = clock.now, id = effect.id, outcome = effect.result.json }
    if not conflict then stubs.answer(stub, effect.result, given) end
    answer(effect, conflict and "conflict")
  end
end

if step.events then
  for i = 1, #step.events do step.events[i] = clock.stamp(step.events[i]) end
  redis.call("RPUSH", keys.history .. execution.id, unpack(step.events))
end
executions.log(execution, step.logs)
if step.position then execution.waits_on = step.waits_on end
if step.code_version then executions.move(execution, step.code_version) end
return "appended"
