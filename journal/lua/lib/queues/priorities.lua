-- Knows which priorities other than 0 have work waiting in each pool.
--
-- They are kept in `meta`, which every batch reads anyway, so they cost nothing while none is in
-- use. `batch.priorities` is that field: the words "<pool>:<priority>", each followed by a space.
local priorities = {}

local function store(words)
  batch.priorities = words ~= "" and words
  if batch.priorities then
    redis.call("HSET", keys.meta, "priorities", words)
  else
    redis.call("HDEL", keys.meta, "priorities")
  end
end

local function word_of(queue)
  return queue.pool .. ":" .. queue.priority .. " "
end

function priorities.add(queue)
  local words = batch.priorities or ""
  if not string.find(words, word_of(queue), 1, true) then store(words .. word_of(queue)) end
end

function priorities.remove(queue)
  local words = batch.priorities or ""
  local from, to = string.find(words, word_of(queue), 1, true)
  if from then store(string.sub(words, 1, from - 1) .. string.sub(words, to + 1)) end
end

-- Hand over a pool's waiting work of the priorities above 0 (`sign` is 1) or below it (-1),
-- highest first.
function priorities.hand_over(pool, recipient, sign)
  local found = {}
  for text in string.gmatch(batch.priorities or "", pool .. ":(%S+)") do
    if text * sign > 0 then found[#found + 1] = tonumber(text) end
  end
  table.sort(found)
  for i = #found, 1, -1 do backlog.hand_over(pool, recipient, found[i]) end
end

return priorities
