-- Finishing an execution, and telling everyone who waits for it, all at once.
local completion = {}

local LARGE_RESPONSE = 16 * 1024

-- Store a response for a workflow, and wake the workflow if it waits for that.
-- `ahead` is the token of a holder that has already been given the response directly.
function completion.respond(parent, member, outcome, ahead)
  redis.call("RPUSH", keys.responses .. parent.id,
    clock.opening .. '"member":"' .. member .. '","outcome":' .. outcome .. "}")
  if #outcome > LARGE_RESPONSE then parent.large_responses = true end
  if parent.state == "running" then
    if parent.token ~= ahead then notifications.notify_holder(parent) end
  elseif parent.state == "blocked" and parent.waits_on == executions.set_of(member) then
    queues.ready(parent)
  end
end

-- Take an unfinished execution out of wherever it waits or runs.
local function withdraw(execution)
  if execution.state == "running" then
    leases.drop(execution)
  elseif execution.state == "queued" then
    queues.remove(execution)
  elseif execution.state == "scheduled" then
    timers.clear(execution.id)
  elseif execution.open_in then
    redis.call("ZREM", keys.open_stubs .. execution.open_in, execution.id)
  end
end

-- `result` has the outcome as `json`, and its `kind`: ok, err, or the kind of failure.
function completion.finish(execution, result, ahead)
  if execution.excess and result.kind == "cancelled" then -- the engine cancelled it, and not a person
    result = { kind = "uncategorized", json = completion.failure(execution.failure, "uncategorized", execution.excess) }
  end
  local outcome = result.json
  local stack_json = result.stack and cjson.encode(result.stack)
  local stack = stack_json and '"stack":' .. stack_json .. "," or ""
  local traceback = stack_json and ',"traceback":' .. stack_json
  redis.call("RPUSH", keys.history .. execution.id,
    clock.opening .. '"event":"finished",' .. stack .. '"outcome":' .. outcome .. "}")
  withdraw(execution)
  permits.release(execution)
  if execution.order then status_index.remove(execution) end
  execution.state = "finished"
  execution.outcome = result.kind
  if execution.order then status_index.add(execution) end
  metrics.count(execution)
  faults.clear(execution)
  execution.ended = clock.now
  execution.token = nil
  if execution.kind == "workflow" then
    write_buffer.add("ZREM", keys.workflows, execution.id)
    execution.cancel_is_news = nil
    if execution.has_parked_delays then timers.unpark(execution) end
    if execution.keeps_answers then answers.conclude(execution) end
  end

  local parent, member = trees.parent(execution)
  if not parent then
    if execution.retention then
      write_buffer.add("ZADD", keys.expiring, clock.now + execution.retention, execution.id)
    else -- by its end, so that a change of the setting applies to it
      write_buffer.add("ZADD", keys.ended, clock.text, execution.id)
    end
    replies.publish(execution, execution.id, execution.name, outcome, traceback)
  else
    if execution.answer then -- a stub was cancelled before its early answer could be checked
      answers.keep(parent, member, nil, answers.detach(execution, parent))
      parent.has_sealed = true
    end
    trees.count_end((trees.root(parent)), outcome)
    completion.respond(parent, member, outcome, ahead)
  end
  if execution.awaited then waiters.answer(execution, outcome, traceback) end
end

-- The outcome of an execution that the engine ends. `mapped` is the error that its caller gets.
function completion.failure(mapped, kind, reason)
  return '{"err":' .. mapped
    .. ',"execution_failed":{"kind":"' .. kind .. '","reason":"' .. reason .. '"}}'
end

function completion.fail(execution, kind, reason)
  completion.finish(execution, { kind = kind, json = completion.failure(execution.failure, kind, reason) })
end

-- A finished execution's outcome, and the member that its traceback adds to a reply, if any.
function completion.reply(execution)
  local event = redis.call("LINDEX", keys.history .. execution.id, -1)
  local outcome_key, before = string.find(event, '"outcome":', 1, true)
  local _, stack_key_end = string.find(string.sub(event, 1, outcome_key), '"stack":', 1, true)
  local stack = stack_key_end and string.sub(event, stack_key_end + 1, outcome_key - 2)
  return string.sub(event, before + 1, -2), stack and ',"traceback":' .. stack
end

function completion.outcome(execution)
  return (completion.reply(execution))
end

-- Send the execution's outcome to a request's sender, now or when it ends.
function completion.await(execution, source, is_await)
  if not source.reply_to then return end
  if execution.state ~= "finished" then return waiters.add(execution, source, is_await) end
  replies.send(source, execution.id, execution.name, completion.reply(execution))
end

return completion
