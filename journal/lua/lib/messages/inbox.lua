-- Stores the messages that wait for a workflow to receive them.
--
-- A message is a table with its `name`, its `number` among those sent to the id, the time `at`
-- which it was stored, and its `json`, which has all those and ends with its value. One that may
-- begin a run also has a `start`, which is a packed `RunRequest`.
--
-- The hash `messages:<id>` has each unread message's JSON by its number, and "start <number>".
-- The sorted set `unread:<id>` has "<list> <number>" for each list that a message is in: that of
-- its name, `ALL`, and `STARTS` if it has a start. No message can have either of those two names.
local inbox = { LIMIT = shared.INBOX_LIMIT }

local ALL = "*"
local STARTS = "+"
local VALUE = ',"value":'
local PAGE = 200
local PAGE_BYTES = 1024 * 1024
local NAMED_IN_LOG = 5

local function place_of(number)
  return string.format("%016d", number)
end

local function warn(workflow, message)
  executions.log(workflow, { cjson.encode({ level = "warn", message = message }) })
end

-- Make the message that a `SendMessage` brings, with the workflow's next number.
function inbox.new_message(workflow, step, start)
  local invocation = step.source.invocation
  workflow.message_count = (workflow.message_count or 0) + 1
  local message = {
    name = step.name, number = workflow.message_count, start = start,
    at = invocation and math.min(request_index.time_of(invocation), clock.now) or clock.now,
  }
  message.json = '{"name":' .. cjson.encode(step.name) .. ',"number":' .. digits(message.number)
    .. ',"at":' .. digits(message.at)
    .. (step.key and ',"key":' .. cjson.encode(step.key) or "")
    .. (invocation and ',"invocation":"' .. invocation .. '"' or "")
    .. VALUE .. step.value .. "}"
  return message
end

-- The message that this JSON is of. Its value is not decoded, as cjson would round its numbers.
function inbox.parse(json, start)
  local header_end = string.find(json, VALUE, 1, true)
  local message = cjson.decode(string.sub(json, 1, header_end - 1) .. "}")
  message.json = json
  message.start = start
  message.value_from = header_end + #VALUE
  return message
end

-- Store a message in the place that its number gives it, whether it is new or has been put back.
function inbox.add(workflow, message)
  local place = place_of(message.number)
  local index = keys.unread .. workflow.id
  redis.call("HSET", keys.messages .. workflow.id, place, message.json)
  redis.call("ZADD", index, "0", message.name .. " " .. place, "0", ALL .. " " .. place)
  if message.start then
    redis.call("HSET", keys.messages .. workflow.id, "start " .. place, message.start)
    redis.call("ZADD", index, "0", STARTS .. " " .. place)
  end
  workflow.unread = (workflow.unread or 0) + 1
end

function inbox.remove(workflow, message)
  local place = place_of(message.number)
  redis.call("HDEL", keys.messages .. workflow.id, place, "start " .. place)
  redis.call("ZREM", keys.unread .. workflow.id,
    message.name .. " " .. place, ALL .. " " .. place, STARTS .. " " .. place)
  workflow.unread = workflow.unread > 1 and workflow.unread - 1 or nil
end

-- The oldest unread message with one of these names, if there is one.
function inbox.oldest(workflow, names)
  if not workflow.unread then return end
  local oldest
  for _, name in ipairs(names) do
    local first = redis.call("ZRANGEBYLEX", keys.unread .. workflow.id,
      "[" .. name .. " ", "(" .. name .. "!", "LIMIT", "0", "1")[1]
    local place = first and string.sub(first, #name + 2)
    if place and (not oldest or place < oldest) then oldest = place end
  end
  if not oldest then return end
  local found = redis.call("HMGET", keys.messages .. workflow.id, oldest, "start " .. oldest)
  return inbox.parse(found[1], found[2] or nil)
end

local function describe(message)
  return message.name .. " #" .. digits(message.number)
end

-- Keep a parsed message with the rejected entries, and tell whoever follows the results. The entry
-- has no key, which would make it a repeat if it were sent again.
local function keep_rejected(workflow, message, code, reason)
  local value = string.sub(message.json, message.value_from, -2)
  local fields = { "action", "send", "id", workflow.id, "name", message.name, "value", value }
  if message.start then
    local params = cmsgpack.unpack(message.start).params
    for _, item in ipairs({ "function", workflow.name, "params", params }) do
      table.insert(fields, item)
    end
  end
  if message.key then reason = reason .. " Its key was " .. message.key .. "." end
  local outcome = '{"rejected":{"code":"' .. code .. '","message":' .. cjson.encode(reason) .. "}}"
  rejections.keep(fields, message.invocation, outcome)
  replies.publish(message, workflow.id, workflow.name, outcome)
end

-- Reject a message that the workflow was given, as its value does not fit or nothing read it.
function inbox.reject_given(workflow, message, code, reason)
  keep_rejected(workflow, message, code, reason)
  warn(workflow, "The message " .. describe(message) .. " is now among the rejected entries. "
    .. reason)
end

-- Reject a page of the unread messages, oldest first. Returns whether any are left.
function inbox.reject_unread(workflow)
  local named = {}
  local count = 0
  local bytes = 0
  while workflow.unread and count < PAGE and bytes < PAGE_BYTES do
    local message = inbox.oldest(workflow, { ALL })
    inbox.remove(workflow, message)
    keep_rejected(workflow, message, "conflict", "The run ended without receiving this message.")
    count = count + 1
    bytes = bytes + #message.json + #(message.start or "")
    if count <= NAMED_IN_LOG then named[count] = describe(message) end
  end
  if count > 0 then
    local rest = count > #named and " and " .. digits(count - #named) .. " more" or ""
    warn(workflow, "Unread messages are now among the rejected entries: "
      .. table.concat(named, ", ") .. rest .. ".")
  end
  return workflow.unread ~= nil
end

-- Reject the unread messages of a run that has ended: a page now, and the rest in a follow-up.
function inbox.sweep(workflow)
  if inbox.reject_unread(workflow) then follow_ups.add("messages", workflow.id) end
end

-- Whether a finished workflow keeps its unread messages, for a retry or for its id's next run.
function inbox.is_kept(workflow)
  return workflow.outcome ~= "ok" and workflow.outcome ~= "cancelled"
end

-- Begin the run that an unread message asks for. The version that its sender saw may have been
-- deleted since, so it begins on that of the last run, and its worker moves it to the newest.
local function begin_next_run(workflow, message)
  local new = cmsgpack.unpack(message.start).new
  local version = '"version":"' .. workflow.version .. '"'
  new.created = string.gsub(new.created, '"version":"%w*"', version, 1)
  -- One message may begin several runs, and no two may have the same seed.
  new.created = string.gsub(new.created, '"seed":"(%x+)"}$', function(seed)
    return '"seed":"' .. redis.sha1hex(seed .. digits(clock.order())) .. '"}'
  end)
  new.version = workflow.version
  new.queue = workflow.queue
  runs.begin(new)
end

-- Deal with the inbox of a run that has just ended. This may begin the next run.
function inbox.conclude(workflow)
  local has_taken = workflow.taken ~= nil
  if workflow.outcome == "ok" then receives.forget_taken(workflow) end
  if not workflow.unread then return end
  if inbox.is_kept(workflow) then
    return warn(workflow, "Its unread messages are kept for a retry (" .. digits(workflow.unread)
      .. "). The oldest is " .. describe(inbox.oldest(workflow, { ALL })) .. ".")
  end
  -- A run that took no message would leave the same ones to the next, and so on for ever.
  local starter = workflow.outcome == "ok" and has_taken and inbox.oldest(workflow, { STARTS })
  if starter then return begin_next_run(workflow, starter) end
  inbox.sweep(workflow)
end

return inbox
