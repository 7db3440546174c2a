-- Records a period in which a cache's loads may have read commits that the database then lost.
--
-- KEYS     the cache's control key
-- ARGV[1]  when the period began, in µs. It ends now
--
-- Returns  nothing
--
-- It is safe to run late or twice because that only makes the periods longer, which
-- turns valid entries into misses and never the reverse.
local MOST = 8 -- Beyond this many periods, the two oldest become one.

-- A control key that is missing or damaged counts as a restart, which ends every entry.
local stored = redis.pcall('HMGET', KEYS[1], 'latest', 'doubts')
if stored.err and not string.find(stored.err, 'WRONGTYPE') then return stored end
if not stored[1] then return {} end

local times = {}
for from, to in string.gmatch(stored[2] or '', '(%d+) (%d+)') do
  times[#times + 1] = from
  times[#times + 1] = to
end
local now = redis.call('TIME')
times[#times + 1] = ARGV[1]
times[#times + 1] = string.format('%.0f', now[1] * 1e6 + now[2])
while #times > 2 * MOST do
  local from, to = table.remove(times, 1), table.remove(times, 1)
  if tonumber(from) < tonumber(times[1]) then times[1] = from end
  if tonumber(to) > tonumber(times[2]) then times[2] = to end
end

-- Redis refuses a script when it is out of memory only if its first write needs memory.
redis.call('HDEL', KEYS[1], '')
redis.call('HSET', KEYS[1], 'doubts', table.concat(times, ' '))
return {}
