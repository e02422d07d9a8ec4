-- A receive is a delay that a message can end early. Its response is then {"ok":<the message>}.
--
-- A workflow's field `receives` lists the open ones, oldest first, each with its `member`, its
-- `names` and, if it has a timeout, when it is `due`. One with `entries` takes nothing from the
-- inbox; see subscriptions.lua.
--
-- A message is always in one place: the inbox, one response, or the rejected entries. The code may
-- cancel a receive that has just been answered, so the hash `taken:<id>` says where that response
-- is, until the message is known to be the workflow's for good.
local receives = {}

local BEFORE_MESSAGE = '"outcome":{"ok":'

local function position_of(workflow, member)
  for position, receive in ipairs(workflow.receives or {}) do
    if receive.member == member then return position end
  end
end

-- Take a receive off the list. Returns whether it was open.
function receives.close(workflow, member)
  local position = position_of(workflow, member)
  if not position then return false end
  table.remove(workflow.receives, position)
  if #workflow.receives == 0 then
    workflow.receives = nil
    waiting.remove("message", workflow)
  end
  return true
end

local function is_in_time(receive, message)
  return not receive.due or message.at <= receive.due
end

local function wants(receive, message)
  if receive.entries then return false end
  for _, name in ipairs(receive.names) do
    if name == message.name then return is_in_time(receive, message) end
  end
  return false
end

-- Answer an open receive, after the workflow's timers that were due when the message was stored.
function receives.answer(workflow, receive, message)
  local member = receive.member
  receives.close(workflow, member)
  if receive.due then delays.clear(workflow, member) end
  if workflow.has_concurrent_delays then delays.fire_before(workflow, member, message.at) end
  local count = completion.respond(workflow, member, '{"ok":' .. message.json .. "}")
  redis.call("HSET", keys.taken .. workflow.id, member, cmsgpack.pack(count - 1, message.start))
  workflow.taken = (workflow.taken or 0) + 1
end

-- Answer an open receive from the inbox. Returns whether a message was there for it.
local function answer_from_inbox(workflow, receive)
  local message = not receive.entries and inbox.oldest(workflow, receive.names)
  if not message or not is_in_time(receive, message) then return false end
  inbox.remove(workflow, message)
  receives.answer(workflow, receive, message)
  return true
end

-- Give a message to the oldest receive that wants it, or else keep it in the inbox. One that comes
-- after a cancel waits until a worker has passed that on to the code.
function receives.offer(workflow, message)
  if workflow.receives and workflow.cancel_is_news then workflow.messages_wait = true end
  if workflow.receives and not workflow.messages_wait then
    for _, receive in ipairs(workflow.receives) do
      if wants(receive, message) then return receives.answer(workflow, receive, message) end
    end
  end
  inbox.add(workflow, message)
end

-- Answer the open receives with the messages that have had to wait.
function receives.resume(workflow)
  workflow.messages_wait = nil
  for _, receive in ipairs({ unpack(workflow.receives or {}) }) do
    if position_of(workflow, receive.member) then answer_from_inbox(workflow, receive) end
  end
end

-- Open the receive that a `StartReceive` describes.
function receives.start(workflow, effect)
  if effect.kept then redis.call("HDEL", keys.taken .. workflow.id, unpack(effect.kept)) end
  local receive = { member = effect.member, names = effect.names, due = effect.due }
  receive.entries = effect.entries
  if receive.entries then workflow.responses_seen = workflow.responses_seen or -1 end
  workflow.receives = workflow.receives or {}
  table.insert(workflow.receives, receive)
  if not workflow.messages_wait and answer_from_inbox(workflow, receive) then return end
  waiting.add("message", workflow)
  if not receive.due then return end
  if effect.concurrent then workflow.has_concurrent_delays = true end
  delays.set(workflow, receive.member, receive.due)
end

-- The message that a receive was given, and the index of its response. This works only once.
local function reclaim(workflow, member)
  local packed = workflow.taken and redis.call("HGET", keys.taken .. workflow.id, member)
  if not packed then return end
  redis.call("HDEL", keys.taken .. workflow.id, member)
  local index, start = cmsgpack.unpack(packed)
  local response = redis.call("LINDEX", keys.responses .. workflow.id, index)
  local _, header_end = string.find(response, BEFORE_MESSAGE, 1, true)
  return inbox.parse(string.sub(response, header_end + 1, -3), start), index
end

local function offer_again(workflow, message)
  workflow.taken = workflow.taken > 1 and workflow.taken - 1 or nil
  receives.offer(workflow, message)
end

-- Cancel a receive. If it has been given a message, that is put back, and the response is changed
-- to say so: a retry would otherwise replay the message that the inbox has too.
function receives.withdraw(workflow, member)
  local cancelled = completion.failure("null", "cancelled", shared.CANCELLED_REASON)
  if receives.close(workflow, member) then
    delays.clear(workflow, member)
    return completion.respond(workflow, member, cancelled)
  end
  local message, index = reclaim(workflow, member)
  if not message then return end
  redis.call("LSET", keys.responses .. workflow.id, index, completion.response(member, cancelled))
  offer_again(workflow, message)
end

-- Put back the message that a receive was given, as the code never looked at it.
function receives.put_back(workflow, member)
  local message = reclaim(workflow, member)
  if message then offer_again(workflow, message) end
end

-- Reject the message that a receive was given.
function receives.reject(workflow, member, code, reason)
  local message = reclaim(workflow, member)
  if message then inbox.reject_given(workflow, message, code, reason) end
end

-- Forget what a run has taken, once no retry can go back into it.
function receives.forget_taken(workflow)
  if workflow.taken then redis.call("UNLINK", keys.taken .. workflow.id) end
  workflow.taken = nil
end

return receives
