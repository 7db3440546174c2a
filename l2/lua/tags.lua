-- Looks up when some tags of a cache were last invalidated.
--
-- KEYS  control, tags, archive
-- ARGV  the tags
--
-- Returns the latest generation, then the generation up to which tags have been
-- forgotten, then for each tag its generation, or '0' if none is remembered.
-- Returns nothing if the control key is missing, damaged or in a later format.
--
-- It is safe to run late or twice because it changes nothing.
local control, tags, archive = KEYS[1], KEYS[2], KEYS[3]

local stored = redis.pcall('HMGET', control, 'format', 'latest', 'tagfloor', 'tags')
if stored[1] ~= '1' or not (tonumber(stored[2]) and tonumber(stored[3])) then return {} end
local latest, tagFloor = stored[2], stored[3]

-- control.lua explains these two checks for what Redis has lost.
local tableCounts = redis.pcall('ZCARD', tags) == tonumber(stored[4])
local head = redis.pcall('HMGET', archive, 'upto', 'floor')
local archiveCounts = tableCounts and head[1] == tagFloor and tonumber(head[2])

-- A tag may have several records in its bucket. The last is the latest.
local function inArchive(name)
  local bucket = redis.call('HMGET', archive, string.sub(name, -4))[1] or ''
  local start, generation = ',' .. string.sub(name, 1, -5) .. ':', nil
  local _, colon = string.find(bucket, start, 1, true) -- A pattern would scan far more slowly.
  while colon do
    generation = string.match(bucket, '^%d+', colon + 1)
    _, colon = string.find(bucket, start, colon, true)
  end
  return generation
end

local replies = { latest, archiveCounts and head[2] or tableCounts and tagFloor or latest }
for i, name in ipairs(ARGV) do
  local generation = tableCounts and redis.call('ZSCORE', tags, name) or archiveCounts and inArchive(name)
  replies[i + 2] = generation and string.format('%.0f', tonumber(generation)) or '0'
end
return replies
