-- Says enough of each control key to show whether control.lua would find news in it.
--
-- KEYS  control keys
--
-- Returns for each key its format, its latest generation and the periods that doubt.lua
-- has recorded, joined by spaces, or '' if it is missing or damaged.
--
-- It is safe to run late or twice because it writes nothing.
local replies = {}
for i, key in ipairs(KEYS) do
  local stored = redis.pcall('HMGET', key, 'format', 'latest', 'doubts')
  replies[i] = stored[1] and stored[2] and stored[1] .. ' ' .. stored[2] .. ' ' .. (stored[3] or '') or ''
end
return replies
