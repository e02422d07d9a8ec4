-- Loads a module when it is first used. Redis runs the whole script for each batch, so defining
-- every function each time would cost more than a workflow's step does.
--
-- Until it is loaded, a module is a placeholder that holds its name. `load_module` is given its
-- body by journal/redis/script.py.
local load_module

local NOT_LOADED = {
  __index = function(placeholder, field)
    local module = load_module(placeholder[1])
    setmetatable(placeholder, { __index = module })
    return module[field]
  end,
}

local function is_loaded(placeholder)
  return getmetatable(placeholder) ~= NOT_LOADED
end
