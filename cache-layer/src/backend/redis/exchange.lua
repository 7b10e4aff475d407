-- Appends purges to the log, then reads what lies past the caller's position.
--
-- The log is one sorted set, so that it is lost or evicted whole. A purge's score is its number.
-- The members 'epoch' and 'floor' keep their values as negative scores, out of the purges' way.
--
-- After the eight fixed arguments come the purges to append. `named` holds the caller's latest purges,
-- latest first, each as its number, its length and its member. Those are all that it read past `base`,
-- unless that is -1. Then the reply may be nil, which asks for more of them.
local log = KEYS[1]
local their_epoch, from, spare_epoch = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local channel, capacity, page_size = ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
local base, named = tonumber(ARGV[7]), ARGV[8]
local first_purge = 9

local function exact(number)
  return string.format('%.0f', number)
end

local marks = redis.pcall('ZMSCORE', log, 'epoch', 'floor')
local epoch, floor = -(tonumber(marks[1] or '') or 0), -(tonumber(marks[2] or '') or 0) - 1
local head = 0
local sound = epoch >= 1 and epoch < 2 ^ 53 and floor >= 0 and floor < 2 ^ 53
if sound then
  -- Removes nothing. As a first write it fails on a replica, and lets later ones past maxmemory.
  redis.call('ZREMRANGEBYRANK', log, 1, 0)
  head = math.max(floor, tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2]))
  sound = head < 2 ^ 53
end

-- The last number on which the log and the caller agree, and the caller's later purges that it lacks.
local function compare()
  local lost, is_lost, at = {}, false, 1
  while at <= #named do
    local digits, length, first = named:match('^(%d+) (%d+) ()', at)
    at = first + tonumber(length)
    local member, number = named:sub(first, at - 1), tonumber(digits)
    local score = tonumber(redis.call('ZMSCORE', log, member)[1] or '') or 0
    if score == number or number <= floor then
      return math.max(number, floor), lost
    end
    is_lost = score < number
    if is_lost then
      lost[#lost + 1] = member
    end
  end
  -- The loss may reach further back than the caller remembers.
  if base > floor and (is_lost or head < base) then
    sound = false
  end
  return base >= 0 and math.max(base, floor), lost
end

local purges = {}
if sound and epoch == their_epoch then
  local agreed, lost = compare()
  if not agreed then
    return nil
  end
  -- The caller has passed these numbers on another primary, so their purges get new ones.
  if sound and agreed < from then
    purges = redis.call('ZRANGE', log, '(' .. exact(agreed), exact(from), 'BYSCORE')
    for index = #lost, 1, -1 do
      purges[#purges + 1] = lost[index]
    end
    head = math.max(head, from)
  end
end
if not sound then
  epoch, floor, head = spare_epoch, 0, 0
  redis.call('DEL', log)
  redis.call('ZADD', log, exact(-epoch), 'epoch', -1, 'floor')
  redis.pcall('PUBLISH', channel, '')
end
if epoch ~= their_epoch then
  from = 0
end

-- Numbers follow the server's clock, so a new primary does not reuse those that a failover lost.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

for index = first_purge, #ARGV do
  purges[#purges + 1] = ARGV[index]
end
if #purges > 0 then
  for _, purge in ipairs(purges) do
    head = math.max(head + 1, now)
    redis.call('ZADD', log, exact(head), purge)
  end
  local excess = redis.call('ZCARD', log) - 2 - capacity
  if excess > 0 then
    floor = tonumber(redis.call('ZRANGE', log, excess + 1, excess + 1, 'WITHSCORES')[2])
    redis.call('ZREMRANGEBYRANK', log, 2, excess + 1)
    redis.call('ZADD', log, exact(-floor - 1), 'floor')
  end
  redis.pcall('PUBLISH', channel, '')
end

local page = redis.call('ZRANGE', log, '(' .. exact(from), '+inf', 'BYSCORE', 'LIMIT', 0, page_size, 'WITHSCORES')
for index = 2, #page, 2 do
  page[index] = math.ceil(tonumber(page[index]))
end
return { epoch, floor, now, page }
