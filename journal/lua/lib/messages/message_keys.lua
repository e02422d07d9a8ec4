-- Recognises a message that is sent again, by its key. An id remembers its latest
-- `REMEMBERED` keys, across its runs.
--
-- The hash `sent:<id>` has each message's digest under a digest of its key. It also has those key
-- digests in a ring of numbered fields, so that each new key can forget an old one.
local message_keys = {}

local REMEMBERED = 10000

local function field_of(key)
  return string.sub(redis.sha1hex(key), 1, 24)
end

-- The digest of the earlier message with this key, if there was one.
function message_keys.earlier(workflow, key)
  return key and workflow.key_count and redis.call("HGET", keys.sent .. workflow.id, field_of(key))
end

function message_keys.remember(workflow, key, digest)
  local hash = keys.sent .. workflow.id
  workflow.key_count = (workflow.key_count or 0) + 1
  local slot = digits(workflow.key_count % REMEMBERED)
  local oldest = workflow.key_count > REMEMBERED and redis.call("HGET", hash, slot)
  if oldest then redis.call("HDEL", hash, oldest) end
  local field = field_of(key)
  redis.call("HSET", hash, field, digest, slot, field)
end

return message_keys
