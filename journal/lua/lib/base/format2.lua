-- Defaults for the fields that format 2 did not store, worked out from what it did store.
local format2 = {}

-- The function of the workflow that called an external task, or "" if none did.
function format2.caller(task)
  return string.match(task.queue, " (.*)$") or ""
end

-- The properties of a queue, which were words in its name. See queues/queue_info.lua.
function format2.queue_properties(pool, name)
  local function_name, words = string.match(name, "^(%S*) ?(.*)$")
  if pool == "external" then return { function_name = function_name, caller = words } end
  return {
    function_name = function_name,
    begun = words == "begun" or nil,
    partitioned = string.sub(words, -5) == "turns" or nil,
  }
end

-- The sizes of the outcome and of the stack, if there is one, in a `finished` event.
function format2.result_sizes(event)
  local key_start, key_end = string.find(event, ',"outcome":', 1, true)
  local _, stack_key_end = string.find(string.sub(event, 1, key_start), '"stack":', 1, true)
  return #event - key_end - 1, stack_key_end and key_start - stack_key_end - 1
end

return format2
