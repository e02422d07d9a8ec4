-- Indexes the executions that have several tags, so that journal/read/tag_bitmaps.py can intersect
-- common tags without looking at each execution.
--
-- Each such execution has a `tag_slot`: a number that is never used again. A term is a tag, a
-- function or an outcome, and its bitmap has the bit of each execution that matches it. The hash
-- `tag-bits:<term>` holds that bitmap in blocks, without those that are empty. The sorted set
-- `tag-block:<block>` has a block's bits by their executions' starts, and `tag-slots` has the ids.
-- The sorted set `tag-blocks` has each block by the latest start that it has ever held.
local tag_bitmaps = {}

local EMPTY = string.rep("\0", shared.TAG_BLOCK_BITS / 8)

local function block_and_bit(slot)
  return digits(math.floor(slot / shared.TAG_BLOCK_BITS)), slot % shared.TAG_BLOCK_BITS
end

-- Set or clear the execution's bit in a term's bitmap.
function tag_bitmaps.mark(execution, term, is_set)
  local block, position = block_and_bit(execution.tag_slot)
  local key = keys.tag_bits .. term
  local bytes = redis.call("HGET", key, block) or EMPTY
  local index = math.floor(position / 8) + 1
  local mask = bit.lshift(1, position % 8)
  local byte = bit.band(string.byte(bytes, index), bit.bnot(mask)) + (is_set and mask or 0)
  bytes = string.sub(bytes, 1, index - 1) .. string.char(byte) .. string.sub(bytes, index + 1)
  if bytes == EMPTY then return redis.call("HDEL", key, block) end
  redis.call("HSET", key, block, bytes)
end

-- The same, for each outcome of a filter that the execution matches.
function tag_bitmaps.mark_outcome(execution, is_set)
  local outcome = execution.outcome or "open"
  tag_bitmaps.mark(execution, "outcome " .. outcome, is_set)
  if outcome == "ok" or outcome == "open" or outcome == "cancelled" then return end
  tag_bitmaps.mark(execution, "outcome err", is_set)
end

local function mark_function_and_tags(execution, is_set)
  tag_bitmaps.mark(execution, "function " .. execution.name, is_set)
  for name, value in pairs(execution.tags) do
    tag_bitmaps.mark(execution, name .. "=" .. value, is_set)
  end
end

-- Give the execution a slot, and mark all its terms but its outcome.
function tag_bitmaps.add(execution)
  execution.tag_slot = redis.call("HINCRBY", keys.meta, "tag_slots", "1")
  local block, position = block_and_bit(execution.tag_slot)
  redis.call("ZADD", keys.tag_block .. block, digits(execution.order), digits(position))
  redis.call("ZADD", keys.tag_blocks, "GT", digits(execution.order), block)
  redis.call("HSET", keys.tag_slots, digits(execution.tag_slot), execution.id)
  mark_function_and_tags(execution, true)
end

-- Undo `add`.
function tag_bitmaps.remove(execution)
  mark_function_and_tags(execution, false)
  local block, position = block_and_bit(execution.tag_slot)
  redis.call("ZREM", keys.tag_block .. block, digits(position))
  if redis.call("EXISTS", keys.tag_block .. block) == 0 then
    redis.call("ZREM", keys.tag_blocks, block)
  end
  redis.call("HDEL", keys.tag_slots, digits(execution.tag_slot))
  execution.tag_slot = nil
end

return tag_bitmaps
