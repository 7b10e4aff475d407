-- For each claim, gives an entry other than the known one, or else the lease.
-- KEYS: entry, lease and ended for each. ARGV: the largest entry, then six arguments for each.
-- A full server still serves the reads, and refuses only the lease.
local max_bytes = tonumber(ARGV[1])

local function is_id(text)
  return type(text) == 'string' and #text == 16 and not text:find('[^0-9a-f]')
end

-- A lease that came with a lock gives way to a later one.
local function deposes(fence, earlier)
  return fence ~= '' and earlier and earlier ~= '' and (fence == 'pending' or fence > earlier)
end

local function claim(entry, lease, ended, token, term, urgency, known, awaited, fence)
  -- A key of another type gives an error table, whose fields read as absent.
  local held = redis.pcall('HMGET', lease, 'token', 'awaited', 'writer', 'fence')
  if held[1] == token then
    return { 'lease', token, 0, '', '' }
  end

  local writes = urgency == 'write' or urgency == 'seize'
  if not writes then
    local stored = redis.pcall('HMGET', entry, 'id', 'ttl', 'checked')
    local ttl, left = tonumber(stored[2] or ''), redis.call('PTTL', entry)
    if is_id(stored[1]) and stored[1] ~= known and ttl and left > 0 and ttl >= left
        and redis.call('HSTRLEN', entry, 'data') <= max_bytes then
      local data = redis.call('HGET', entry, 'data') or ''
      return { 'entry', stored[1], math.min(ttl - left, 2 ^ 42), data, stored[3] or '' }
    end

    if urgency == 'read' then
      return { 'ended', token, 0, '', '' }
    end

    local word = redis.pcall('HMGET', ended, 'token', 'code')
    local code = tonumber(word[2] or '')
    if is_id(word[1]) and code and code >= 0 and code < 65536 and redis.call('PTTL', ended) > 0
        and (word[1] == awaited or (urgency == 'refresh' and code > 0)) then
      return { 'ended', word[1], code, '', '' }
    end
  end

  if not writes or (urgency == 'write' and held[3] == held[1]) then
    local left = redis.call('PTTL', lease)
    if is_id(held[1]) and left >= 0 then
      if not held[2] then
        redis.call('HSET', lease, 'awaited', 1)
      end
      if not deposes(fence, held[4]) then
        return { 'busy', held[1], left, '', '' }
      end
    end
  end
  if fence == 'pending' then
    return { 'vacant', token, 0, '', '' }
  end

  if held.err then
    redis.call('DEL', lease)
  end
  -- The 'awaited' field of a seized lease stays, so those who wait are notified when this one ends.
  redis.call('HSET', lease, 'token', token)
  if writes then
    redis.call('HSET', lease, 'writer', token)
  end
  if fence ~= '' or held[4] then
    redis.call('HSET', lease, 'fence', fence)
  end
  redis.call('PEXPIRE', lease, term)
  return { 'lease', token, 0, '', '' }
end

if #KEYS == 3 then
  return { claim(KEYS[1], KEYS[2], KEYS[3], unpack(ARGV, 2)) }
end

-- A claim that fails, or comes after a mebibyte of entries, is left to be sent by itself.
local answers, bytes = {}, 0
for index = 1, #KEYS / 3 do
  local key, argument = 3 * index - 2, 6 * index - 4
  local answered, answer = false, nil
  if bytes < 2 ^ 20 then
    answered, answer = pcall(claim, KEYS[key], KEYS[key + 1], KEYS[key + 2], unpack(ARGV, argument, argument + 5))
  end
  answers[index] = answered and answer or { 'skipped', '', 0, '', '' }
  bytes = bytes + #answers[index][4]
end
return answers
