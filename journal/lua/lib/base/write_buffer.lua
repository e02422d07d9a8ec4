-- Writes that no step reads back. They are gathered, and sent as one command for each key.
local write_buffer = {}

-- Additions go first: one batch may both create an execution and end it.
local ORDER = { "ZADD", "RPUSH", "ZREM", "XDEL", "PEXPIRE" }
local MAX_ARGUMENTS = 2000 -- unpack fails near 8,000
local NONE, gathered = {}, {}

function write_buffer.add(command, key, first, second)
  local by_key = gathered[command]
  if not by_key then
    by_key = {}
    gathered[command] = by_key
  end
  local arguments = by_key[key]
  if not arguments then
    by_key[key] = { first, second }
  elseif command ~= "PEXPIRE" then
    local count = #arguments
    arguments[count + 1], arguments[count + 2] = first, second
  end
end

function write_buffer.flush()
  if not next(gathered) then return end
  for _, command in ipairs(ORDER) do
    for key, arguments in pairs(gathered[command] or NONE) do
      for from = 1, #arguments, MAX_ARGUMENTS do
        local to = math.min(from + MAX_ARGUMENTS - 1, #arguments)
        -- A producer may have put something else at its reply key. That harms only itself.
        local reply = redis.pcall(command, key, unpack(arguments, from, to))
        if type(reply) == "table" and reply.err then
          redis.log(redis.LOG_WARNING, "stele: " .. command .. " " .. key .. ": " .. reply.err)
        end
      end
    end
  end
  gathered = {}
end

return write_buffer
