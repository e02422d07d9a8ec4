-- The public side: entries of the invocations stream, and what their senders are told.
-- A `source` has the `invocation` and `reply_to` of a request, either of which may be absent.
local replies = {}

local REPLY_MS = "3600000"

-- Take a request's entry off the stream. False if another dispatcher already has.
-- `id` is the execution that the entry names, if it is an answer or a cancel.
function replies.accept(source, id)
  if not source.invocation then return true end
  request_index.forget(id, source.invocation)
  if redis.call("XACK", keys.invocations, keys.group, source.invocation) == 0 then return false end
  write_buffer.add("XDEL", keys.invocations, source.invocation)
  return true
end

-- The verdict on a request for an execution that is not there. Its `submit` may be an earlier
-- entry that another dispatcher has read and not yet written.
function replies.missing(source)
  if not source.invocation then return "unknown" end
  for _, consumer in ipairs(redis.call("XPENDING", keys.invocations, keys.group)[4] or {}) do
    if consumer[1] ~= source.consumer then
      local earlier = redis.call("XPENDING", keys.invocations, keys.group,
        "-", "(" .. source.invocation, 1, consumer[1])
      if #earlier > 0 then return "again" end
    end
  end
  return "unknown"
end

local function quoted(text) -- cjson escapes every slash, and people read these
  if not text then return "null" end
  local json = cjson.encode(text)
  return #json == #text + 2 and json or (string.gsub(json, "\\/", "/"))
end

local names = {} -- quoted

-- `extra` is any further members of the reply, as JSON that begins with a comma.
function replies.send(source, id, name, outcome, extra)
  if not source.reply_to then return end
  local list, invocation = keys.reply .. source.reply_to, source.invocation
  if name and not names[name] then names[name] = quoted(name) end
  write_buffer.add("RPUSH", list, '{"id":' .. quoted(id) .. ',"function":' .. (names[name] or "null")
    .. (invocation and ',"invocation":"' .. invocation .. '"' or ',"invocation":null')
    .. ',"outcome":' .. outcome .. (extra or "") .. "}")
  write_buffer.add("PEXPIRE", list, REPLY_MS)
end

function replies.publish(source, id, name, outcome, extra)
  redis.call("XADD", keys.results, "*", "id", id or "", "function", name or "",
    "invocation", source.invocation or "", "outcome", outcome)
  replies.send(source, id, name, outcome, extra)
end

return replies
