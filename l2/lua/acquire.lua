-- Takes the lease on each entry, unless the entry has changed since the caller
-- read it, or somebody else holds the lease.
--
-- KEYS     entries
-- ARGV[1]  the caller's nonce, 8 bytes
-- ARGV[2]  how long a lease lasts, in ms
-- ARGV[3]  the time, in µs, after which the caller is no longer waiting
-- ARGV[3+i] the write ID that the caller saw in KEYS[i] and turned down, or ''
--          for none, or '!' to seize the lease and erase the entry
--
-- Returns the token, followed by one string for each key: '' if the lease was
-- granted, the whole entry if it has changed, or the lease alone if it is held.
--
-- If it runs late, it does nothing. If it runs twice, the second run mints
-- another token, because the token includes Redis's time. Nobody will present
-- that token, so it cannot revive a lease that was revoked in between.
--
-- Bytes of an entry's head, counting from 1: the magic is 1-3, the kind 4, the
-- write ID 5-12, the lease's token 13-28, and the end of the lease 29-36.
local MAGIC, HEAD = 'te\1', 36
local LONGEST_LEASE = 600e6 -- In µs. A lease that would last longer is damage.

-- Returns n as 8 big-endian bytes. Not every server has Lua's struct library.
local function pack(n)
  local floor = math.floor
  return string.char(floor(n / 2^56), floor(n / 2^48) % 256, floor(n / 2^40) % 256, floor(n / 2^32) % 256,
    floor(n / 2^24) % 256, floor(n / 2^16) % 256, floor(n / 2^8) % 256, n % 256)
end

local function leaseEnd(head)
  local n = 0
  for i = 29, HEAD do n = n * 256 + string.byte(head, i) end
  return n
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
if now > tonumber(ARGV[3]) then
  return redis.error_reply('TRYAGAIN the caller has stopped waiting')
end
local token = pack(now) .. ARGV[1]
local lease = token .. pack(now + ARGV[2] * 1e3)
local leaseOnlyStart = MAGIC .. 'l\0\0\0\0\0\0\0\0'
local leaseOnly = leaseOnlyStart .. lease

local function acquire(key, seen)
  if seen == '' and redis.call('SET', key, leaseOnly, 'NX', 'PX', ARGV[2]) then
    return ''
  end
  local head = seen ~= '!' and redis.pcall('GETRANGE', key, 0, HEAD - 1)
  if type(head) == 'string' and #head == HEAD and string.sub(head, 1, 3) == MAGIC then
    local written = string.sub(head, 4, 4) ~= 'l'
    if written and string.sub(head, 5, 12) ~= seen then
      return redis.call('GET', key)
    end
    local ends = leaseEnd(head)
    if ends > now and ends <= now + LONGEST_LEASE then
      return leaseOnlyStart .. string.sub(head, 13)
    end
    if written then -- The old value stays, so that others can serve it meanwhile.
      redis.call('SETRANGE', key, 12, lease)
      if redis.call('PTTL', key) < tonumber(ARGV[2]) then
        redis.call('PEXPIRE', key, ARGV[2])
      end
      return ''
    end
  end
  -- The key is seized, or damaged, or holds only a lease that has run out.
  redis.call('SET', key, leaseOnly, 'PX', ARGV[2])
  return ''
end

local replies = { token }
for i, key in ipairs(KEYS) do
  replies[i + 1] = acquire(key, ARGV[i + 3])
end
return replies
