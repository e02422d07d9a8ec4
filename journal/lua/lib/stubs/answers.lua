-- Keeps the answers that reach a workflow before their stubs exist, and recognises repeats.
--
-- An early answer cannot be type-checked yet, so it is kept as JSON in the hash `answers:<id>`,
-- whose fields are:
--   "<member>"      an answer that was addressed to that child's id
--   "<set> <n>"     the nth answer that was addressed to that join set
--   "<set> kept"    how many of those have been kept
--   "<set> taken"   how many of those a stub has taken
--   "<set> closed"  the round in which the workflow closed the set
local answers = {}

local PAGE_BYTES = 1024 * 1024
local UNREAD = '{"rejected":{"code":"conflict","message":"This answer came before its stub, and '
  .. 'the workflow closed the join set or ended without reading it."}}'

local function warn(workflow, message)
  executions.log(workflow, { cjson.encode({ level = "warn", message = message }) })
end

-- Repeats. The hash `answered:<id>` records each answer to a join set, as "<set> digest <digest>"
-- with its sender and, if it has an idempotency key, as "<set> key <key>" with its digest.

-- Keys and deliveries have no spaces, so the space keeps one from being taken for the other.
local function sender_of(answer)
  return answer.key and " " .. answer.key or answer.delivery or ""
end

local function compare_with_earlier(answer, id)
  local key = keys.answered .. id
  local set = answer.join_set
  if answer.key then
    local digest = redis.call("HGET", key, set .. " key " .. answer.key)
    if not digest then return nil end
    return digest == answer.digest and "same" or "key_reused"
  end
  local sender = redis.call("HGET", key, set .. " digest " .. answer.digest)
  if not sender then return nil end
  return sender == answer.delivery and "same" or "repeat"
end

-- Nothing for a new answer, and "same" for one that its sender has sent again. Otherwise the
-- verdict that refuses it: "key_reused" or "repeat".
function answers.earlier(answer)
  local verdict = compare_with_earlier(answer, answer.id)
  local workflow = not verdict and executions.peek(answer.id)
  if not (workflow and workflow.run) then return verdict end
  -- Each run may be given an equal answer, but not one that was sent again as the last run ended.
  local previous_id = ids.of_run(answer.id, workflow.run - 1)
  if compare_with_earlier(answer, previous_id) == "same" then return "same" end
end

function answers.remember(answer)
  local key = keys.answered .. answer.id
  local set = answer.join_set
  if answer.key then redis.call("HSET", key, set .. " key " .. answer.key, answer.digest) end
  redis.call("HSETNX", key, set .. " digest " .. answer.digest, sender_of(answer))
end

local function forget(answer)
  if not answer.digest then return end
  local key = keys.answered .. answer.id
  local set = answer.join_set
  if answer.key then redis.call("HDEL", key, set .. " key " .. answer.key) end
  local field = set .. " digest " .. answer.digest
  if redis.call("HGET", key, field) == sender_of(answer) then redis.call("HDEL", key, field) end
end

-- Early answers.

-- Keep an answer for the child `member` or, without one, for the join set called `name`.
function answers.keep(workflow, member, name, json)
  local key = keys.early_answers .. workflow.id
  local field = member or name .. " " .. redis.call("HINCRBY", key, name .. " kept", 1)
  local is_new = redis.call("HSETNX", key, field, json)
  workflow.keeps_answers = (workflow.keeps_answers or 0) + is_new
end

-- Whether an early answer is kept for a stub that is still to come in the set of `member`.
function answers.await_stub(workflow, member)
  if (workflow.keeps_answers or 0) == 0 then return false end
  local name = ids.set_name(member)
  local found = redis.call("HMGET", keys.early_answers .. workflow.id,
    name .. " kept", name .. " taken", ids.set_of(member) .. "_1")
  local kept, taken, for_first_child = found[1], found[2], found[3]
  return tonumber(kept or 0) > tonumber(taken or 0) or for_first_child ~= false
end

local function take_field(key, field)
  local json = redis.call("HGET", key, field)
  if json then redis.call("HDEL", key, field) end
  return json
end

-- Give a stub an answer that a worker must deliver. Until then `unchecked:<id>` lists the stub by
-- when its answer was stored, so that later timers and answers wait for it.
function answers.attach(stub, workflow, json)
  stub.answer = json
  stub.answered_at = cjson.decode(json).at or 0 -- format 2 stored no time
  redis.call("ZADD", keys.unchecked .. workflow.id, stub.answered_at, stub.id)
  workflow.has_unchecked = true
end

-- Take the answer that was kept for a new stub, if there is one.
function answers.take(workflow, member)
  if not workflow.keeps_answers then return end
  local key = keys.early_answers .. workflow.id
  local name = ids.set_name(member)
  local json = take_field(key, member)
  if not json then
    local number = (redis.call("HGET", key, name .. " taken") or 0) + 1
    json = take_field(key, name .. " " .. number)
    if not json then return end
    redis.call("HSET", key, name .. " taken", number)
  end
  workflow.keeps_answers = workflow.keeps_answers - 1
  return json
end

-- Take a stub's undelivered answer off it, and return that.
function answers.detach(stub, workflow)
  local json = stub.answer
  stub.answer = nil
  stub.answered_at = nil
  redis.call("ZREM", keys.unchecked .. workflow.id, stub.id)
  workflow.has_unchecked = redis.call("EXISTS", keys.unchecked .. workflow.id) == 1 or nil
  if workflow.has_parked_delays then timers.unpark(workflow) end
  return json
end

-- Whether an answer that was stored before this time has yet to be delivered.
function answers.has_older(workflow, time)
  if not workflow.has_unchecked then return false end
  return redis.call("ZCOUNT", keys.unchecked .. workflow.id, "-inf", "(" .. digits(time)) > 0
end

-- Move an early answer to the rejected entries, and tell whoever follows the results.
function answers.reject(json, name, outcome)
  local answer = cjson.decode(json)
  local fields = { "action", "stub" }
  for _, field in ipairs({ "id", "outcome", "join_set", "key" }) do
    if answer[field] then
      table.insert(fields, field)
      table.insert(fields, answer[field])
    end
  end
  forget(answer)
  rejections.keep(fields, answer.invocation, outcome)
  replies.publish(answer, answer.id, name, outcome)
end

-- Closed join sets refuse answers. A retry may go back to before a set was closed, so each retry
-- begins a new `round`, in which no set is closed yet.

function answers.seal(workflow, name)
  redis.call("HSET", keys.early_answers .. workflow.id, name .. " closed", workflow.round or 1)
  workflow.keeps_answers = workflow.keeps_answers or 0 -- a count says that the hash exists
  if workflow.keeps_answers > 0 then workflow.has_sealed = true end
end

function answers.is_sealed(workflow, name)
  local round = redis.call("HGET", keys.early_answers .. workflow.id, name .. " closed")
  return tonumber(round) == (workflow.round or 1)
end

function answers.unseal(workflow)
  if workflow.keeps_answers then workflow.round = (workflow.round or 1) + 1 end
  workflow.has_sealed = nil
end

-- Reject a page of the answers that nothing will read: all of them once the workflow has ended,
-- and before that those to closed sets. Returns the cursor to go on from, if any are left.
function answers.reject_unread(workflow, cursor)
  local key = keys.early_answers .. workflow.id
  local count = 0
  local bytes = 0
  repeat
    local page = redis.call("HSCAN", key, cursor, "COUNT", 10)
    cursor = page[1]
    for i = 1, #page[2], 2 do
      local field, json = page[2][i], page[2][i + 1]
      bytes = bytes + #json + 1000
      local is_answer = not tonumber(json) -- the other fields hold numbers
      local is_unread = is_answer and (workflow.state == "finished"
        or answers.is_sealed(workflow, string.match(field, "^(%S+) ") or ids.set_name(field)))
      if is_unread and redis.call("HDEL", key, field) == 1 then
        answers.reject(json, workflow.name, UNREAD)
        count = count + 1
      end
    end
  until cursor == "0" or bytes > PAGE_BYTES
  workflow.keeps_answers = (workflow.keeps_answers or 0) - count
  if count > 0 then
    warn(workflow, "Answers that came early will never be read, and are now among the rejected "
      .. "entries (" .. count .. ").")
  end
  if cursor ~= "0" then return cursor end
  if workflow.state == "finished" then
    redis.call("UNLINK", key)
    workflow.keeps_answers = nil
  end
end

-- Reject the answers that nothing will read: a page now, and the rest in a follow-up.
function answers.sweep(workflow, cursor)
  workflow.has_sealed = nil
  cursor = answers.reject_unread(workflow, cursor or "0")
  if cursor then follow_ups.add("answers", workflow.id, cursor) end
end

-- Deal with the early answers of a workflow that has ended. If it failed, they are kept, as a
-- retry may still read them.
function answers.conclude(workflow)
  if workflow.outcome == "ok" or workflow.keeps_answers <= 0 then return answers.sweep(workflow) end
  warn(workflow, "Answers that came early have not been read, and are kept for a retry ("
    .. workflow.keeps_answers .. ").")
end

return answers
