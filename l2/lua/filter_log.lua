-- Reads the log of the keys that were added to a filter, or starts one.
--
-- KEYS     filter, log
-- ARGV[1]  the head that the filter must have
-- ARGV[2]  the name of the log that the caller has been reading, or ''
-- ARGV[3]  how many of its hashes the caller has
-- ARGV[4]  the most hashes to return
--
-- Returns the log's name, the position after the hashes, and the hashes. If the
-- log does not go on from the caller's position, it returns the log's end and no
-- hashes. If there can be no log, the name is ''.
--
-- It is safe to run late or twice because it replaces only a log that is of no
-- use, and gives the new one a name of its own.
local filter, log = KEYS[1], KEYS[2]
local HEAD = 56 -- The name, the filter's ID, 16 unused digits, and the number of hashes dropped.
local KEEP = 3600e3 -- How long a log outlasts its last reader, in ms.
local none = { '', '0', '' }

local function padded(n) return string.format('%016.0f', n) end

if redis.pcall('GETRANGE', filter, 0, #ARGV[1] - 1) ~= ARGV[1] then return none end

-- The last release replaces a log whose unused digits are not the filter's expiry. If
-- they were compared here too, each release would keep replacing the other's log.
local id = string.sub(ARGV[1], 5, 12)
local head = redis.pcall('GETRANGE', log, 0, HEAD - 1)
local first = type(head) == 'string' and #head == HEAD and string.sub(head, 17, 24) == id and tonumber(string.sub(head, 41))
if not first then
  local time = redis.call('TIME')
  head, first = padded(time[1] * 1e6 + time[2]) .. id .. padded(0) .. padded(0), 0
  redis.pcall('SET', log, head, 'PX', KEEP)
  if redis.pcall('GETRANGE', log, 0, HEAD - 1) ~= head then return none end
elseif redis.call('PTTL', log) < KEEP / 2 then
  redis.pcall('PEXPIRE', log, KEEP)
end

local name, from = string.sub(head, 1, 16), tonumber(ARGV[3])
local last = first + math.floor((redis.call('STRLEN', log) - HEAD) / 8)
if name ~= ARGV[2] or from < first or from >= last then return { name, padded(last), '' } end
last = math.min(last, from + ARGV[4])
return { name, padded(last), redis.call('GETRANGE', log, HEAD + 8 * (from - first), HEAD + 8 * (last - first) - 1) }
