-- Add events to a history and lines to its log, and carry out the effects of those events.
local execution = leases.writer(step)
if not execution then return "lease_lost" end
if step.events and execution.approval and not approvals.holds(execution) then
  return "not_approved"
end

local effects = step.effects or {}
local new_children = 0
local new_roots = 0
for i = 1, #effects do
  if effects[i].effect == "start_child" then new_children = new_children + 1 end
  if effects[i].effect == "start_root" then new_roots = new_roots + 1 end
end

local root
if new_children + new_roots > 0 then
  local refusal
  root, refusal = tree_limits.admit(execution, new_children, new_roots)
  if refusal then return refusal end
end
if execution.cancel_is_news then execution.cancel_is_news = nil end
if execution.has_parked_delays then timers.unpark(execution) end

local SUCCEEDED = '{"ok":null}'
local CONFLICT = '{"err":"conflict"}'

for i = 1, #effects do
  local effect = effects[i]
  local kind = effect.effect
  -- No retry goes back past a step, so join sets that were closed before this one stay closed,
  -- and the early answers that were kept for them will never be read.
  if execution.has_sealed and (kind == "start_child" or kind == "start_timer") then
    answers.sweep(execution)
  end

  if kind == "start_child" then
    local new = effect.new
    if creation.create(new, execution) then
      trees.count_start(root, new.id, new.created or new.params)
    else
      local reason = "An older execution still has this child's id. Use another id for its parent."
      local outcome = completion.failure(new.failure, "uncategorized", reason)
      local _, member = ids.parent_of(new.id)
      completion.respond(execution, member, outcome)
    end
  elseif kind == "start_timer" then
    if effect.concurrent then execution.has_concurrent_delays = true end
    delays.set(execution, effect.member, effect.due)
  elseif kind == "start_receive" then
    receives.start(execution, effect)
  elseif kind == "withdraw_receive" then
    receives.withdraw(execution, effect.member)
  elseif kind == "reject_message" then
    receives.reject(execution, effect.member, effect.code, effect.reason)
  elseif kind == "put_back_message" then
    receives.put_back(execution, effect.member)
  elseif kind == "cancel_member" then
    local child = executions.find(execution.id .. "." .. effect.member)
    local force = execution.cancel == "force"
    if not child then
      cancellation.delay(execution, effect.member)
    elseif not cancellation.refusal(child, force) then
      cancellation.begin(child, force)
    end
  elseif kind == "reopen_child" then
    local child = executions.find(execution.id .. "." .. effect.member)
    if child and child.state == "finished" then
      reopening.reopen(child)
      root = root or trees.root(execution)
      trees.count_start(root, child.id, "")
    end
  elseif kind == "seal_join_set" then
    answers.seal(execution, effect.name)
  elseif kind == "start_root" then
    local new = effect.new
    local existing = executions.find(new.id)
    local request = existing and existing.request
    if not existing then
      if execution.span then new.traceparent = spans.traceparent(execution) end
      if new.debounce_key then debounce.submit(new, {}) else creation.create_root(new) end
    elseif existing.id ~= new.id then
      request = debounce.request_of(new.id)
    end
    local conflicts = existing and request ~= new.request
    completion.respond(execution, effect.member, conflicts and CONFLICT or SUCCEEDED)
  elseif kind == "confirm_start" then
    completion.respond(execution, effect.member, SUCCEEDED)
  elseif kind == "give_answer" then
    local stub = executions.find(effect.id)
    local conflicts = not stub or stubs.conflicts(stub, effect.result)
    local answer = { at = clock.now, id = effect.id, outcome = effect.result.json }
    if not conflicts then stubs.answer(stub, effect.result, answer) end
    completion.respond(execution, effect.member, conflicts and CONFLICT or SUCCEEDED)
  end
end

if execution.messages_wait then receives.resume(execution) end
if execution.responses_seen and step.waits_on then
  execution.responses_seen = step.known
  subscriptions.update(execution)
end

if step.events then
  for i = 1, #step.events do step.events[i] = clock.stamp(step.events[i]) end
  history.append(execution, unpack(step.events))
end
executions.log(execution, step.logs)
if step.publication then publications.store(execution, step.publication) end
if step.position then execution.waits_on = step.waits_on end
if step.code_version then executions.move(execution, step.code_version) end
return "appended"
