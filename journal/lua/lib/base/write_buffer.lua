-- Buffers writes that no step reads back, and sends them as one command for each key.
local write_buffer = {}

-- Additions go before removals, as one batch may both create an execution and end it.
local ORDER = { "ZADD", "RPUSH", "ZREM", "XDEL", "PEXPIRE" }
local MAX_ARGUMENTS = 2000 -- unpack fails near 8,000 values
local buffered -- command -> key -> arguments

-- Buffer a command with one or two arguments. Of several PEXPIREs for a key, the first is kept.
function write_buffer.add(command, key, first, second)
  buffered = buffered or {}
  local by_key = buffered[command]
  if not by_key then
    by_key = {}
    buffered[command] = by_key
  end
  local arguments = by_key[key]
  if not arguments then
    by_key[key] = { first, second }
  elseif command ~= "PEXPIRE" then
    local count = #arguments
    arguments[count + 1] = first
    arguments[count + 2] = second
  end
end

-- Send what is buffered: all of it, or `only` one command.
function write_buffer.flush(only)
  if not buffered then return end
  for i = 1, #ORDER do
    local command = ORDER[i]
    if buffered[command] and (not only or only == command) then
      for key, arguments in pairs(buffered[command]) do
        for from = 1, #arguments, MAX_ARGUMENTS do
          local to = math.min(from + MAX_ARGUMENTS - 1, #arguments)
          -- A producer may have stored another type at its reply key. That must harm no one else.
          local reply = redis.pcall(command, key, unpack(arguments, from, to))
          if type(reply) == "table" and reply.err then
            redis.log(redis.LOG_WARNING, "stele: " .. command .. " " .. key .. ": " .. reply.err)
          end
        end
      end
    end
  end
  if only then buffered[only] = nil else buffered = nil end
end

return write_buffer
