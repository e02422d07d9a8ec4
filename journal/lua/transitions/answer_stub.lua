-- Answer a stub, or keep the answer for one that does not exist yet.
-- The sender has checked `result` against the function `name` of `version`. If the stub has another
-- function, the verdict names it, and the sender checks against that and sends the step again.
local source = step.source
local execution, workflow, member = stubs.locate(step)
if not (execution or workflow) then return replies.missing(source) end
local wait = request_index.wait_for_older(step.id, source)
if wait then return wait end

local earlier = step.join_set and answers.earlier(step)
if earlier and earlier ~= "same" then return earlier end
local answer = {
  at = source.invocation and request_index.time_of(source.invocation) or clock.now,
  id = step.id, join_set = step.join_set, outcome = step.outcome, invocation = source.invocation,
  key = step.key, delivery = step.delivery, digest = step.digest,
}

if earlier then
  if not replies.accept(source, step.id) then return "taken" end
elseif execution then
  if execution.kind ~= "stub" then return "not_a_stub" end
  if execution.name ~= step.name or execution.version ~= step.version then
    return { type = "stub_function", name = execution.name, version = execution.version }
  end
  local is_resent = execution.answer and cjson.decode(execution.answer).outcome == step.outcome
  if not is_resent and stubs.conflicts(execution, step.result) then return "conflict" end
  if not replies.accept(source, step.id) then return "taken" end
  if not is_resent then stubs.answer(execution, step.result, answer) end
else
  if workflow.kind ~= "workflow" then return "not_a_stub" end
  if workflow.state == "finished" then return "finished" end
  if answers.is_sealed(workflow, step.join_set or ids.set_name(member)) then return "closed" end
  if (workflow.keeps_answers or 0) >= shared.MAX_EARLY_ANSWERS then return "too_many" end
  local kept = member and redis.call("HGET", keys.early_answers .. workflow.id, member)
  if kept and cjson.decode(kept).outcome ~= step.outcome then return "conflict" end
  if not replies.accept(source, step.id) then return "taken" end
  answers.keep(workflow, member, step.join_set, cjson.encode(answer))
end

if step.join_set and not earlier then answers.remember(step) end
replies.send(source, step.id, (execution or workflow).name, '{"ok":null}')
if earlier then return "repeated" end
return execution and "answered" or "kept"
