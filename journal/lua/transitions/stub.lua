-- Answer a stub, or keep the answer for one that does not exist yet.
-- The sender has checked `result` against the function `name` of `version`. If the stub is of
-- another, the verdict says which, and the sender checks against that and sends again.
local source = step.source
local x, workflow, member = stubs.locate(step)

if x then
  if x.kind ~= "stub" then return "not_a_stub" end
  if x.name ~= step.name or x.version ~= step.version then
    return { name = x.name, version = x.version }
  end
  if stubs.conflicts(x, step.result) then return "conflict" end
  if not replies.accept(source) then return "taken" end
  stubs.answer(x, step.result)
elseif workflow then
  if workflow.kind ~= "workflow" then return "not_a_stub" end
  if workflow.state == "finished" then return "finished" end
  if stubs.is_sealed(workflow, member, step.join_set) then return "closed" end
  if (workflow.keeps_answers or 0) >= stubs.MOST_KEPT then return "too_many" end
  local key = keys.early_answers .. workflow.id
  local earlier = member and redis.call("HGET", key, member)
  if earlier and cjson.decode(earlier).outcome ~= step.outcome then return "conflict" end
  if not replies.accept(source) then return "taken" end
  stubs.keep(workflow, member, step.join_set, cjson.encode({
    id = step.id, join_set = step.join_set, outcome = step.outcome, invocation = source.invocation,
  }))
else
  return replies.missing(source)
end

replies.send(source, step.id, (x or workflow).name, '{"ok":null}')
return x and "answered" or "kept"
