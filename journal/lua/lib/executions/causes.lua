-- Groups failed top-level executions by their cause: the function, the outcome, and the error
-- without its ids and numbers, except status codes. journal/read/causes.py reads the groups.
--
-- A group is a sorted set of ids by their end, named "<digest> <status>". Two more sorted sets have
-- every group, by its latest failure and by its size. None of these holds an error's text, so that
-- is gone once its execution is deleted.
local causes = {}

local MAX_DECODED_BYTES = 32 * 1024
local MAX_ERROR_BYTES = 300
-- Less than the above, so that a long id does not change which words the pattern ends with.
local MAX_PATTERN_BYTES = 120
local MAX_DEPTH = 8
local STEP_ID = "%f[%w_.:~-][%w_.:~-]+%.[ong]:[%w_.:/-]+" -- whose run's id may have no digit
-- What asyncio wraps a step's error in. It says nothing, and would fill most of a pattern.
local TASK_GROUP = "^ExceptionGroup: unhandled errors in a TaskGroup"
-- A short number after one of these words is a code, as in "HTTP 404" or "exit status 137".
local NAMES_A_CODE = { http = true, status = true, code = true, statuscode = true, errno = true }
-- After one of these it may be an amount, so it counts only if it is one of HTTP's errors.
local MAY_NAME_A_CODE = {
  error = true, failed = true, returned = true, responded = true, answered = true, got = true,
  with = true,
}

local function shorten(text)
  if #text <= MAX_ERROR_BYTES then return text end
  local last = MAX_ERROR_BYTES
  -- Cut between two characters of UTF-8.
  while math.floor(string.byte(text, last + 1) / 64) == 2 do last = last - 1 end
  return string.sub(text, 1, last) .. "…"
end

local function decode(json)
  if #json > MAX_DECODED_BYTES then return nil end
  local is_decoded, value = pcall(cjson.decode, json)
  return is_decoded and value or nil
end

-- Returns a failed execution's error as text, and the text of the value that its caller got.
-- They differ if the engine ended it, or if its type has no room for an error.
local function read_error(execution)
  local json, traceback = completion.reply(execution)
  local outcome = decode(json) or {}
  local value = outcome.err
  local text = string.sub(json, #'{"err":' + 1, -2)
  if type(value) == "string" then
    text = value
  elseif type(value) == "table" and type(value.type) == "string" then -- an app's exception
    if type(value.message) == "string" then
      text = value.type .. (value.message == "" and "" or ": " .. value.message)
    end
  end
  local message = text
  if outcome.execution_failed then
    message = outcome.execution_failed.reason
  elseif value == cjson.null and traceback then
    local stack = decode(string.sub(traceback, #',"traceback":' + 1))
    message = stack and string.match(stack, "[^\n]+") or text
  end
  return shorten(message), shorten(text)
end

local function mask_if_id(word)
  if string.find(word, "[%d@]") or string.find(word, "^%l+_%a*%u") then return "#" end
end

-- An error with "#" in place of each id, e-mail address, number or list of numbers.
local function mask(message)
  local masked = string.gsub(message, STEP_ID, "0")
  masked = string.gsub(masked, "[%w_+-]+%.?[%w_+-]*@[%w.-]+", "@")
  masked = string.gsub(masked, "[%w_@-]+", mask_if_id)
  return (string.gsub(masked, "#[#%s.,:/+]*#", "#"))
end

local function pattern_of(message)
  return string.sub(mask(message), 1, MAX_PATTERN_BYTES)
end

local function is_http_error(number)
  return (number >= 400 and number <= 431) or (number >= 500 and number <= 511)
end

-- The status codes in an error, each after a space. Unlike other numbers, they tell causes apart.
local function codes_in(message)
  local text = string.gsub(string.lower(message), "http/[%d.]+", "http")
  local codes = ""
  for word, code in string.gmatch(text, "%f[%a](%a+)[%s:=_\"'(]*(%d%d?%d?)%f[^%w-]") do
    if NAMES_A_CODE[word] or (MAY_NAME_A_CODE[word] and is_http_error(tonumber(code))) then
      codes = codes .. " " .. code
    end
  end
  return codes
end

local function contains(message, part)
  return part ~= "" and string.find(mask(message), pattern_of(part), 1, true) ~= nil
end

-- Returns the best description of a failure, the text of its value, and the function of the step
-- that it came from, if any. A workflow that passes a step's error on may lose the reason.
local function explain(execution, depth)
  local message, text = read_error(execution)
  local member = depth < MAX_DEPTH and execution.last_failed
  local step = member and executions.peek(execution.id .. "." .. member)
  if not step or not step.outcome or step.outcome == "ok" then return message, text end

  local step_message, step_text, origin = explain(step, depth + 1)
  if contains(message, step_message) and not string.find(message, TASK_GROUP) then
    return message, text, origin or step.name
  end
  if contains(message, step_message) or contains(message, step_text) then
    return step_message, text, origin or step.name
  end
  return message, text
end

local function record_size(group)
  local size = redis.call("ZCARD", keys.by_cause .. group)
  if size > 0 then return redis.call("ZADD", keys.cause_sizes, size, group) end
  redis.call("ZREM", keys.cause_sizes, group)
  redis.call("ZREM", keys.recent_causes, group)
end

-- `status` is as in status_index.lua.
function causes.add(execution, status)
  local message, _, origin = explain(execution, 0)
  execution.error = message
  execution.failed_step = origin
  local identity = status .. " " .. pattern_of(message) .. codes_in(message)
  execution.cause = string.sub(redis.sha1hex(identity), 1, 16)
  local group = execution.cause .. " " .. status
  redis.call("ZADD", keys.by_cause .. group, execution.ended, execution.id)
  redis.call("ZADD", keys.recent_causes, "GT", execution.ended, group)
  record_size(group)
end

function causes.remove(execution, status)
  local group = execution.cause .. " " .. status
  redis.call("ZREM", keys.by_cause .. group, execution.id)
  record_size(group)
  execution.error = nil
  execution.failed_step = nil
  execution.cause = nil
end

return causes
