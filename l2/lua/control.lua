-- Repairs a cache's control key, and then changes it or reads it.
--
-- KEYS     control, tags, filter, next filter, archive
-- ARGV[1]  the feed's channel
-- ARGV[2]  the head of a generation message
-- ARGV[3]  the highest generation that the caller has heard of
-- ARGV[4]  the highest that it is sure this key has had
-- ARGV[5]  n, the number of servers that the caller uses
-- then n times: run ID, replication ID, the replication ID of the master that
--          it took over from or '', and its origin: 'empty' if it began with no
--          data, 'unsure' if it may have restarted instead of taking over, or ''
-- then, for a change:
--          'change', '1' to clear the cache, the most tags to remember, and the
--          tags to invalidate
-- or, for a read:
--          'read', the generation after which to list tags, the most to list,
--          '1' if the caller has heard the feed ever since that generation, and
--          how long the caller's entries may be served, in ms
--
-- Returns  the generations as text, with the tags that were invalidated or listed
-- and for a change whose message the caller has to publish:
--          the error of PUBLISH
-- or for a read:
--          the generation after which every tag is listed, or '' for no list
--          the head of the filter, and its length
--          '1' if the caller has heard of a generation that this key never had
--          the periods that doubt.lua has recorded
--
-- Its work is bounded by the tags that it is given or asked for, however many
-- were invalidated before.
--
-- It is safe to run late or twice because that only raises a generation again,
-- which turns valid entries into misses and never the reverse.
local control, tags, archive = KEYS[1], KEYS[2], KEYS[5]
local KEEP = 30 * 86400e3 -- How long the keys outlast their last use, at most, in ms.
local MOST_FIELDS = 4096 -- The list of servers only grows, so past this it starts afresh.
local TABLE_SIZE = 10000 -- Older tags go to the archive, where they take less memory.
local BLOCK = 1000 -- The archive forgets this many tags at a time.
local HOUR = 3600e6 -- In µs.

local known, confirmed = tonumber(ARGV[3]), tonumber(ARGV[4])
local request = 6 + 4 * ARGV[5] -- The index of 'change' or 'read'.
local changing = ARGV[request] == 'change'
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function digits(n) return string.format('%.0f', n) end -- tostring would round.

-- A Clear must work when Redis is out of memory too. Redis then refuses a script
-- only if its first write needs memory, so a delete of nothing goes first.
local wrote = false
local function set(...)
  if not wrote then redis.call('HDEL', control, '') end
  wrote = true
  redis.call('HSET', control, ...)
end

-- This is for what can wait while Redis refuses writes.
local function trySet(...)
  redis.pcall('HDEL', control, '')
  redis.pcall('HSET', control, ...)
end

-- A key of another type is damage to repair. Any other error, such as a missing
-- permission, has to reach the caller.
local function read(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE') then return redis.call(...) end
  return reply
end

local stored = read('HMGET', control, 'format', 'latest', 'floor', 'cleared', 'tagfloor', 'tags',
  'unannounced', 'lifetime', 'lifetimeat', 'doubts')
if (tonumber(stored[1]) or 0) > 1 then
  return redis.error_reply('ERR the control key was written in a later format')
end
local latest, floor, cleared = tonumber(stored[2]), tonumber(stored[3]), tonumber(stored[4])
local tagFloor, tagCount = tonumber(stored[5]), tonumber(stored[6])
local unannounced = tonumber(stored[7]) or latest or 0
local lifetime, lifetimeAt = tonumber(stored[8]) or 0, tonumber(stored[9]) or 0

-- After a restart, Redis may hold entries whose invalidations it has forgotten,
-- so the floor has to rise. After a failover it may hold such entries too, but
-- their writers send the invalidations again, so the other entries can stay.
-- A control key that is missing or damaged counts as a restart.
local restarted, failedOver = false, false
if not (latest and floor and cleared and tagFloor and tagCount) or redis.call('HLEN', control) > MOST_FIELDS then
  redis.call('DEL', control)
  latest, floor, cleared, tagFloor, tagCount, lifetime = latest or 0, 0, cleared or 0, 0, 0, 0
  restarted = true
end

-- Register each of the caller's servers, and see how any new one came to be.
local function knows(field) return redis.call('HEXISTS', control, field) == 1 end
for i = 6, request - 1, 4 do
  local run, stream, predecessor = 'run:' .. ARGV[i], 'repl:' .. ARGV[i + 1], ARGV[i + 2]
  local origin, newRun = ARGV[i + 3], not knows(run)
  if newRun or not knows(stream) then
    if predecessor ~= '' and knows('repl:' .. predecessor) and not (newRun and origin == 'unsure') then
      failedOver = true
    elseif newRun and origin ~= 'empty' then
      restarted = true
    end
    set(run, '', stream, '')
  end
end

-- A counter that has gone back is a restart, unless a failover explains it. The
-- caller may not have noticed that failover yet: go-redis reconnects in silence.
local function callerUsesThisServer()
  local info = redis.pcall('INFO', 'replication')
  local stream = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
  for i = 7, request - 1, 4 do
    if ARGV[i] == stream then return true end
  end
  return not stream
end
local behind = known > latest and not restarted and not failedOver and callerUsesThisServer()
restarted = restarted or (behind and confirmed > latest)
-- Otherwise the caller has heard another application, which has this channel but
-- other keys. If each took that for a restart, and announced it, they would never stop.
local foreign = behind and not restarted

-- Moves the oldest tags out of the table, and returns them as name, score, name...
-- It also returns those that stay and share the new tagFloor as their score. A
-- later trim skips what is not above tagFloor, so they reach the archive now or never.
local function trimTable(excess)
  local oldest = redis.call('ZPOPMIN', tags, excess)
  local newest = oldest[#oldest]
  if tonumber(newest) <= tagFloor then return {} end
  tagFloor = tonumber(newest)
  for _, word in ipairs(redis.call('ZRANGEBYSCORE', tags, newest, newest, 'WITHSCORES')) do oldest[#oldest + 1] = word end
  return oldest
end

-- Returns a bucket of the archive without the records that its floor covers.
local function liveRecords(bucket, archiveFloor)
  for at, generation in string.gmatch(bucket or '', '(),%x*:(%d+)') do
    if tonumber(generation) > archiveFloor then return string.sub(bucket, at) end
  end
  return ''
end

-- The archive has every tag that was invalidated after its 'floor' and up to its
-- 'upto'. It counts only while that equals tagFloor, which shows that nothing has
-- left the table unrecorded. rows are the tags after from, up to tagFloor.
local function addToArchive(rows, from, most)
  local expired = now - lifetime * 1e3 -- No entry from before this is still served.
  if tagFloor <= expired then return end
  local head = read('HMGET', archive, 'upto', 'floor', 'added', 'forgotten')
  local archiveFloor, added, forgotten = tonumber(head[2]), tonumber(head[3]), tonumber(head[4])
  if tonumber(head[1]) ~= from or not (archiveFloor and added and forgotten) then
    redis.call('DEL', archive)
    archiveFloor, added, forgotten = from, 0, 0
  end
  for i = 1, #rows, 2 do
    local name, generation = rows[i], tonumber(rows[i + 1])
    if generation > from then
      local field = string.sub(name, -4)
      local bucket = liveRecords(redis.call('HMGET', archive, field)[1], archiveFloor)
      redis.call('HSET', archive, field, bucket .. ',' .. string.sub(name, 1, -5) .. ':' .. digits(generation))
      added = added + 1
      if added % BLOCK == 0 then
        redis.call('HSET', archive, 'block:' .. digits(added), digits(generation))
        -- To forget a block is to raise the floor. Its records go when their
        -- buckets are next written. Several may go for each one that comes.
        for _ = 1, 16 do
          local block = 'block:' .. digits(forgotten + BLOCK)
          local ends = tonumber(redis.call('HMGET', archive, block)[1])
          if not ends or (ends > expired and added - forgotten - BLOCK < most) then break end
          redis.call('HDEL', archive, block)
          archiveFloor, forgotten = ends, forgotten + BLOCK
        end
      end
    end
  end
  redis.call('HSET', archive, 'upto', digits(tagFloor), 'floor', digits(archiveFloor), 'added', added, 'forgotten', forgotten)
  redis.call('PEXPIRE', archive, digits(lifetime))
end

-- The control key records the size of the tag table, which shows if that was evicted.
local clear, tagsLost = changing and ARGV[request + 1] == '1', read('ZCARD', tags) ~= tagCount
local changed, listed = changing or restarted or failedOver or tagsLost, {}
if changed then
  -- The caller's generation and the time keep this above every generation that
  -- was handed out before, even if the stored one was lost or has gone back.
  latest = math.max(latest + 1, known + 1, now)
  local generation = digits(latest)
  set('format', '1', 'latest', generation)
  if restarted or clear then floor = latest end
  if clear then cleared = latest end
  if restarted or clear or tagsLost then
    tagFloor, tagCount = latest, 0
    redis.call('DEL', tags)
  end
  -- The filter may lack keys now, and so may one that is being built.
  if restarted or clear or failedOver then redis.call('DEL', KEYS[3], KEYS[4]) end
  for i = request + 3, changing and #ARGV or 0 do
    tagCount = tagCount + redis.call('ZADD', tags, generation, ARGV[i])
    listed[#listed + 1] = ARGV[i] .. ' ' .. generation
  end
  local formerTagFloor, trimmed = tagFloor, {}
  if changing and tagCount > TABLE_SIZE then
    trimmed, tagCount = trimTable(tagCount - TABLE_SIZE), TABLE_SIZE
  end
  -- This comes first, so that an error below leaves an archive that does not count.
  set('floor', digits(floor), 'cleared', digits(cleared), 'tagfloor', digits(tagFloor), 'tags', tagCount,
    'unannounced', digits(unannounced))
  if #trimmed > 0 then addToArchive(trimmed, formerTagFloor, ARGV[request + 2] - TABLE_SIZE) end
elseif foreign then
  -- The caller's entries carry that generation, so the next one must be above it.
  trySet('latest', digits(known))
end

-- The control key, the tag table and the filter expire once nobody uses them.
for i = 1, 3 do
  local left = redis.call('PTTL', KEYS[i])
  if left ~= -2 and left < KEEP / 2 then redis.pcall('PEXPIRE', KEYS[i], digits(KEEP)) end
end

local state = table.concat({ digits(latest), digits(floor), digits(cleared), digits(tagFloor) }, ' ') .. ' '
-- The change stands even if PUBLISH fails, so an error would have it made again. A
-- repair needs no other announcement, since every process reads the key each second.
local publishError
if changed then
  local published = redis.pcall('PUBLISH', ARGV[1], ARGV[2] .. state .. table.concat(listed, ' '))
  if type(published) == 'table' then
    publishError = published.err
    set('unannounced', digits(latest))
  end
end
if changing then return { state .. table.concat(listed, ' '), publishError } end

-- Writers need not have a cache, so the readers say how long a tag matters. The
-- longest lifetime holds until its entries have gone and nobody has renewed it.
local since, most, heardAll, ours = ARGV[request + 1], ARGV[request + 2], ARGV[request + 3] == '1', tonumber(ARGV[request + 4])
if ours > lifetime or now - lifetimeAt > (ours == lifetime and HOUR / 2 or HOUR + lifetime * 1e3) then
  trySet('lifetime', digits(ours), 'lifetimeat', digits(now))
end

-- Tags are listed only for a caller that may have missed them on the feed, and
-- only if they are few. Otherwise it looks up the ones that it meets.
local listedFrom = ''
if not heardAll or unannounced > tonumber(since) then
  listedFrom = digits(latest)
  if #redis.call('ZRANGEBYSCORE', tags, '(' .. since, '+inf', 'LIMIT', most, 1) == 0 then
    listedFrom = digits(math.max(tonumber(since), tagFloor))
    local rows = redis.call('ZRANGEBYSCORE', tags, '(' .. since, '+inf', 'WITHSCORES')
    for i = 1, #rows, 2 do listed[#listed + 1] = rows[i] .. ' ' .. digits(tonumber(rows[i + 1])) end
  end
end
local head, length = read('GETRANGE', KEYS[3], 0, 39), 0
if type(head) == 'string' then length = redis.call('STRLEN', KEYS[3]) else head = '' end
return { state .. table.concat(listed, ' '), listedFrom, head, length, foreign and '1' or '', stored[10] or '' }
