-- Finishing an execution, and telling everyone who waits for it, all at once.
local ending = {}

local LARGE_RESPONSE = 16 * 1024

-- Store a response for a workflow, and wake the workflow if it waits for that.
-- `ahead` is the token of a holder that has already been given the response directly.
function ending.respond(parent, member, outcome, ahead)
  redis.call("RPUSH", keys.responses .. parent.id,
    clock.opening .. '"member":"' .. member .. '","outcome":' .. outcome .. "}")
  if #outcome > LARGE_RESPONSE then parent.large_responses = true end
  if parent.state == "running" then
    if parent.token ~= ahead then signals.tell_holder(parent) end
  elseif parent.state == "blocked" and parent.waits_on == execution.set_of(member) then
    queue.ready(parent)
  end
end

-- Take an unfinished execution out of wherever it waits or runs.
local function withdraw(x)
  if x.state == "running" then
    lease.drop(x)
  elseif x.state == "queued" then
    queue.remove(x)
  elseif x.state == "scheduled" then
    timers.clear(x.id)
  elseif x.open_in then
    redis.call("ZREM", keys.open_stubs .. x.open_in, x.id)
  end
end

-- `result` has the outcome as `json`, and its `kind`: ok, err, or the kind of failure.
function ending.finish(x, result, ahead)
  if x.excess and result.kind == "cancelled" then -- the engine cancelled it, and not a person
    result = { kind = "uncategorized", json = ending.failure(x.failure, "uncategorized", x.excess) }
  end
  local outcome = result.json
  local stack = result.stack and '"stack":' .. cjson.encode(result.stack) .. "," or ""
  redis.call("RPUSH", keys.history .. x.id,
    clock.opening .. '"event":"finished",' .. stack .. '"outcome":' .. outcome .. "}")
  withdraw(x)
  permits.give_back(x)
  if x.order then shelves.remove(x) end
  x.state = "finished"
  x.outcome = result.kind
  if x.order then shelves.add(x) end
  metrics.count(x)
  faults.clear(x)
  x.ended = clock.now
  x.token = nil
  if x.kind == "workflow" then
    bulk.add("ZREM", keys.workflows, x.id)
    x.cancel_is_news = nil
    if x.keeps_answers then answers.conclude(x) end
  end

  local parent, member = trees.parent(x)
  if not parent then
    if x.retention then
      bulk.add("ZADD", keys.expiring, clock.now + x.retention, x.id)
    else -- by its end, so that a change of the setting applies to it
      bulk.add("ZADD", keys.ended, clock.text, x.id)
    end
    replies.publish(x, x.id, x.name, outcome)
  else
    if x.answer then -- a stub was cancelled before its early answer could be checked
      answers.keep(parent, member, nil, answers.detach(x, parent))
      parent.has_sealed = true
    end
    trees.count_end((trees.root(parent)), outcome)
    ending.respond(parent, member, outcome, ahead)
  end
  if x.awaited then waiters.answer(x, outcome) end
end

-- The outcome of an execution that the engine ends. `mapped` is the error that its caller gets.
function ending.failure(mapped, kind, reason)
  return '{"err":' .. mapped
    .. ',"execution_failed":{"kind":"' .. kind .. '","reason":"' .. reason .. '"}}'
end

function ending.fail(x, kind, reason)
  ending.finish(x, { kind = kind, json = ending.failure(x.failure, kind, reason) })
end

function ending.outcome(x)
  local event = redis.call("LINDEX", keys.history .. x.id, -1)
  local _, before = string.find(event, '"outcome":', 1, true)
  return string.sub(event, before + 1, -2)
end

-- Send the execution's outcome to a request's sender, now or when it ends.
function ending.await(x, source, is_await)
  if not source.reply_to then return end
  if x.state ~= "finished" then return waiters.add(x, source, is_await) end
  replies.send(source, x.id, x.name, ending.outcome(x))
end

return ending
