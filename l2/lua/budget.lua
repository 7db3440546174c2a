-- Keeps the ledger of a fleet's budget: each member's latest claims, and their totals.
-- Package internal/limit/budget has the rule that members follow, and names the times below.
--
-- KEYS[1]  The ledger, a hash. docs/internals/format.md describes its fields.
-- ARGV[1]  'report', 'leave' or 'override'.
-- ARGV[2]  The server's identity, or '-' for none. A ledger that another server kept starts again.
-- ARGV[3]  For 'override', the new figures. Otherwise, the member's ID.
-- ARGV[4]  For 'override', when its caller gives up: a late one must not undo a newer one.
--          For 'report', the override that the member knows, so that a lost one comes back.
-- The rest is for 'report':
-- ARGV[5..8]  The report's Seq, Ledger, Answered and OfferEnds.
-- ARGV[9..17] Part, Lent, Borrowed and Wanted for the rate and for the slots, and Joining.
-- ARGV[18]    Words about the member, which are kept for operators to read.
--
-- A report returns the override, the Ledger, Time, Settled, WasListed, Members and Seat,
-- and the nine totals. It returns nothing if a later report has come before it, so it is
-- safe to run late or twice. One that comes after 'leave' only keeps a part from the
-- others for three seconds. Its work is bounded, whatever the number of members.

local key, action, server, id = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local version, maxMembers, maxReplaced, keepMillis = 1, 100000, 512, 7 * 24 * 3600e3
local sweepTime, memberTime, replacedTime, silenceTime = 500e3, 3e6, 1.75e6, 1e6
local settleTime, resettleTime = 1.4e6, 5e6
local sumCount, lentRate, lentSlots, joining = 9, 2, 6, 9

local time = redis.call('TIME')
local now = tonumber(time[1]) * 1e6 + tonumber(time[2])

-- Every value ends in a checksum, so that damage cannot pass for a smaller claim.
local function seal(text)
  return text .. ' ' .. string.sub(redis.sha1hex(text), 1, 8)
end

local function unseal(value)
  if type(value) == 'string' and seal(string.sub(value, 1, -10)) == value then
    return string.sub(value, 1, -10)
  end
end

local function decimal(n)
  return string.format('%.0f', n)
end

-- A row is a word, some named numbers, the nine sums, and perhaps more words.
local ledgerNames = {'version', 'born', 'settlesAt', 'lastReport', 'members', 'cursor', 'passBegan', 'sweptAt'}
local recordNames = {'seq', 'seen', 'offerEnds'}

local function encode(row, names)
  local words = {row.word}
  for _, name in ipairs(names) do
    words[#words + 1] = decimal(row[name])
  end
  for i = 1, sumCount do
    words[#words + 1] = decimal(row[i])
  end
  words[#words + 1] = row.status
  return seal(table.concat(words, ' '))
end

local function decode(value, names)
  local text = unseal(value)
  if not text then
    return nil
  end
  local words = {}
  for word in string.gmatch(text, '%S+') do
    words[#words + 1] = word
  end
  local row = {word = words[1]}
  for i, name in ipairs(names) do
    row[name] = tonumber(words[1 + i])
  end
  for i = 1, sumCount do
    row[i] = tonumber(words[1 + #names + i])
  end
  if #words > 1 + #names + sumCount then
    row.status = table.concat(words, ' ', 2 + #names + sumCount)
  end
  return row
end

local stored = redis.pcall('HMGET', key, 'ledger', 'override') -- It fails for a key of another type.
local ledger, override = decode(stored[1], ledgerNames), unseal(stored[2]) or '0'
if ledger and ledger.version > version then
  return redis.error_reply('the budget was written in a later format')
end

local function overrideVersion(text)
  return tonumber(string.match(text, '^%d+'))
end

local function startAgain()
  redis.call('DEL', key)
  ledger = {
    word = server, version = version, born = now, settlesAt = now + settleTime, lastReport = now,
    members = 0, cursor = 0, passBegan = 0, sweptAt = 0,
  }
  for i = 1, sumCount do
    ledger[i] = 0
  end
end

local function save()
  redis.call('HSET', key, 'ledger', encode(ledger, ledgerNames), 'override', seal(override))
  redis.call('PEXPIRE', key, keepMillis)
end

local function count(record, sign)
  for i = 1, sumCount do
    ledger[i] = ledger[i] + sign * record[i]
  end
end

-- The functions below set this if a field is not what the others say it must be.
local damaged = false

local function field(name)
  return redis.call('HMGET', key, name)[1]
end

local function recordAt(seat)
  local record = decode(field(seat), recordNames)
  damaged = damaged or not record
  return record
end

local function find(member)
  local seat = field('id:' .. member)
  local record = seat and recordAt(seat)
  if record and record.word == member then
    return tonumber(seat), record
  end
  damaged = damaged or (seat and true)
end

-- put writes a record that is in the totals, after ending its offer if that is due.
local function put(seat, record)
  if now >= record.offerEnds then
    for _, i in ipairs({lentRate, lentSlots}) do
      ledger[i], record[i] = ledger[i] - record[i], 0
    end
  end
  redis.call('HSET', key, seat, encode(record, recordNames), 'id:' .. record.word, seat)
end

-- The last member takes the free seat, so that seats have no holes.
local function remove(seat, record)
  count(record, -1)
  ledger.members = ledger.members - 1
  local last = seat < ledger.members and recordAt(ledger.members)
  if last then
    put(seat, last)
  end
  redis.call('HDEL', key, ledger.members, 'id:' .. record.word)
end

-- Older members have the first seats, so in a fleet that is well this reads few records.
local function onlyNewcomersReport()
  for seat = 0, math.min(ledger.members, maxReplaced) - 1 do
    local record = recordAt(seat)
    if damaged or record[joining] == 0 and now <= record.seen + replacedTime then
      return false
    end
  end
  return ledger.members <= maxReplaced
end

local replaced -- What that function returned, if it has been called.

local function isGone(record)
  if now <= record.seen + replacedTime or record.seen < ledger.born and now < ledger.settlesAt then
    return false
  elseif now > record.seen + memberTime then
    return true
  elseif replaced == nil then
    replaced = ARGV[8 + joining] == '1' and onlyNewcomersReport()
  end
  return replaced
end

-- Each report looks at a few seats, so the fleet passes over all of them many times a second.
-- It looks at more for the members that do not report.
local function sweep()
  local live, silent = 0, 0
  while live < 3 and silent < 32 do
    if ledger.cursor == 0 then
      ledger.passBegan = now
    end
    if ledger.cursor >= ledger.members then
      ledger.cursor, ledger.sweptAt = 0, ledger.passBegan
      return
    end
    local record = recordAt(ledger.cursor)
    if damaged then
      return
    elseif isGone(record) then
      remove(ledger.cursor, record)
      silent = silent + 1
    else
      if now >= record.offerEnds and record[lentRate] + record[lentSlots] > 0 then
        put(ledger.cursor, record)
      end
      ledger.cursor = ledger.cursor + 1
      if now > record.seen + sweepTime then
        silent = silent + 1
      else
        live = live + 1
      end
    end
  end
end

local function isIntact()
  return ledger and (ledger.word == server or server == '-') and redis.call('HLEN', key) == 2 + 2 * ledger.members
end

if action == 'override' then
  if now > tonumber(ARGV[4]) then
    return redis.error_reply('TRYAGAIN the override came too late')
  end
  if not isIntact() then
    startAgain()
  end
  override = decimal(math.max(overrideVersion(override) + 1, now)) .. ' ' .. ARGV[3]
  save()
  return {override}
end

if action == 'leave' then
  if isIntact() then
    local seat, record = find(id)
    if seat then
      remove(seat, record)
      save()
    end
  end
  return {}
end

local seq, knownLedger, answered = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
if overrideVersion(ARGV[4]) > overrideVersion(override) then
  override = ARGV[4]
end

local seat, earlier
if isIntact() then
  seat, earlier = find(id)
  local silent = ledger.members > 0 and now > ledger.lastReport + silenceTime
  local lostReport = earlier and knownLedger == ledger.born and earlier.seq < answered
  -- A ledger that has been silent has given no part away, so the members that it lists keep
  -- theirs. But the others need time to reconnect, and a server with no identity may be a copy.
  damaged = damaged or silent and (not earlier or server == '-') or lostReport or now < ledger.lastReport
  if not damaged and silent and ledger.members > 1 then
    ledger.born, ledger.settlesAt = now, now + settleTime
  end
else
  damaged = true
end
if not damaged and earlier and earlier.seq >= seq then
  return {}
end
if not damaged and not earlier and ledger.members >= maxMembers then
  return redis.error_reply('the budget has ' .. maxMembers .. ' members, which is the most')
end

local function recordReport()
  if damaged then
    startAgain()
    damaged, earlier = false, nil
  end
  if knownLedger ~= 0 and knownLedger ~= ledger.born then
    ledger.settlesAt = ledger.born + resettleTime
  end
  if earlier then
    count(earlier, -1)
  else
    seat, ledger.members = ledger.members, ledger.members + 1
  end
  local record = {word = id, seq = seq, seen = now, offerEnds = tonumber(ARGV[8]), status = ARGV[18]}
  for i = 1, sumCount do
    record[i] = tonumber(ARGV[8 + i])
  end
  count(record, 1)
  put(seat, record)
  ledger.lastReport = now
  sweep()
end

recordReport()
if damaged then -- The sweep has found it.
  recordReport()
end
save()

if now > ledger.sweptAt + sweepTime then -- Some of the offers may have ended.
  ledger[lentRate], ledger[lentSlots] = 0, 0
end
local reply = {
  override, decimal(ledger.born), decimal(now), now >= ledger.settlesAt and '1' or '0', earlier and '1' or '0',
  decimal(ledger.members), field('id:' .. id),
}
for i = 1, sumCount do
  reply[#reply + 1] = decimal(ledger[i])
end
return reply
