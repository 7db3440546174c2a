-- Takes one step in building a filter.
--
-- The "next filter" collects the keys that are added during the scan, and also
-- serves as the builder's lease. The result of the scan is merged into it piece
-- by piece, and the commit renames it. So only begin, which allocates it, takes
-- longer for a larger filter.
--
-- KEYS     filter, next filter, and two keys that exist only within a step
-- ARGV[1]  the step: begin, renew, upload, commit, abandon, pause or announce
-- ARGV[2]  the first 24 bytes of the new filter's head. After begin, they are
--          followed by the stamp that begin returned, and are the lease's token
-- ARGV[3]  how long the lease or the pause lasts, in ms
-- then     begin:   the head of the filter to replace, and the new one's length
--          upload:  the piece's number, its offset, and its bytes
--          commit:  the number of pieces, the new head, the feed's channel, and
--                   a filter message
--          pause:   how many filters Redis has lost lately
--          announce: the feed's channel, and a filter message
--
-- Returns 'ok', or '' if the build is not, or no longer, the caller's. Begin adds
-- the stamp to 'ok'. It may also return 'paused' and the number of losses, or
-- 'too large' and the server's maxmemory.
--
-- It is safe to run late or twice because every step after begin needs the
-- lease, whose stamp no other run of begin repeats. A begin or a pause that runs
-- late only keeps other builders waiting until it runs out.
local filter, next, scanned, collected = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local step, token, ms = ARGV[1], ARGV[2], ARGV[3]

-- A pause is a tiny next filter with an ID of zero. So whatever discards a build
-- also ends the pause.
local PAUSE = 'tf\1\1' .. string.rep('\0', 8)
local ROOM = 0.75 -- The share of maxmemory that filters may fill.

local function headOf(key)
  local bytes = redis.pcall('GETRANGE', key, 0, 39)
  return type(bytes) == 'string' and bytes or ''
end

local function startsWith(text, start) return string.sub(text, 1, #start) == start end

local function padded(n, width) return string.format('%0' .. width .. '.0f', n) end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Returns 0 if the server has no limit, or does not tell.
local function maxMemory()
  local info = redis.pcall('INFO', 'memory')
  return type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)') or '') or 0
end

-- The last 16 bytes of the next filter's head are the stamp, and the number of
-- pieces that it has.
local held = headOf(next)

if step == 'announce' then
  redis.pcall('PUBLISH', ARGV[4], ARGV[5])
  return { 'ok' }
end

if step == 'pause' then
  local left = redis.call('PTTL', next)
  if left <= 0 or (startsWith(held, PAUSE) and left < tonumber(ms)) then
    redis.call('DEL', next) -- After a write, a Redis that is out of memory takes the SET too.
    local head = PAUSE .. padded(now() + ms * 1e3, 20) .. padded(tonumber(ARGV[4]), 8)
    redis.call('SET', next, head .. string.rep('\0', 8), 'PX', ms) -- Writers set bits after the head.
  end
  return { 'ok' }
end

if step == 'begin' then
  -- A large bitmap can take longer than Timeout to allocate, so this may be a retry.
  if startsWith(held, token) then return { 'ok', string.sub(held, 25, 32) } end
  local old, length = headOf(filter), tonumber(ARGV[5])
  if old ~= ARGV[4] then return { '' } end
  if startsWith(held, PAUSE) then
    if now() < (tonumber(string.sub(held, 13, 32)) or 0) then return { 'paused', string.sub(held, 33, 40) } end
  elseif redis.call('PTTL', next) > 0 then
    return { '' }
  end
  -- Redis would evict every other key to make room, and then the filter itself.
  local limit = maxMemory()
  if limit > 0 and length > ROOM * limit then return { 'too large', padded(limit, 1) } end

  local stamp = string.sub(padded(now(), 16), -8)
  redis.call('SET', next, token .. stamp .. padded(0, 8), 'PX', ms)
  -- If only one bitmap fits, the processes use their own copies of the old one meanwhile.
  if limit > 0 and old ~= '' and length + redis.call('STRLEN', filter) > ROOM * limit then redis.call('DEL', filter) end
  redis.call('SETRANGE', next, length - 1, '\0')
  return { 'ok', stamp }
end

-- If the filter already has this build's ID, an earlier try of the commit succeeded.
if step == 'commit' and startsWith(headOf(filter), string.sub(token, 1, 12)) then return { 'ok' } end
if not startsWith(held, token) then return { '' } end

if step == 'abandon' then
  redis.call('DEL', next)
  return { 'ok' }
end
-- This is the first write, so that a Redis which is out of memory takes the rest.
redis.call('PEXPIRE', next, ms)

if step == 'upload' then
  local piece, have = tonumber(ARGV[4]), tonumber(string.sub(held, 33, 40))
  if have < piece then return { '' } end -- A failover has lost some pieces.
  if have == piece then
    local offset, bits = tonumber(ARGV[5]), ARGV[6]
    local added = redis.call('GETRANGE', next, offset, offset + #bits - 1)
    if added ~= string.rep(string.rep('\0', 8), #bits / 8) then
      redis.call('SET', scanned, bits, 'PX', ms)
      redis.call('SET', collected, added, 'PX', ms)
      redis.call('BITOP', 'OR', scanned, scanned, collected)
      bits = redis.call('GET', scanned)
      redis.call('DEL', scanned, collected)
    end
    redis.call('SETRANGE', next, offset, bits)
    redis.call('SETRANGE', next, 32, padded(piece + 1, 8))
  end
elseif step == 'commit' then
  if tonumber(string.sub(held, 33, 40)) ~= tonumber(ARGV[4]) then return { '' } end
  redis.call('SETRANGE', next, 0, ARGV[5])
  redis.call('RENAME', next, filter)
  redis.call('PEXPIRE', filter, '2592000000')
  redis.pcall('PUBLISH', ARGV[6], ARGV[7]) -- Without it, processes find the filter within a second.
end
return { 'ok' }
