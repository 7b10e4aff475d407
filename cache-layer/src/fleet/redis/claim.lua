-- Gives an entry other than the known one, or else the lease.
-- No shebang: a full server then still serves the reads, and refuses only the lease.
local entry, lease, ended = KEYS[1], KEYS[2], KEYS[3]
local token, term, urgency, known, awaited = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local max_bytes = tonumber(ARGV[6])

local function is_id(text)
  return type(text) == 'string' and #text == 16 and not text:find('[^0-9a-f]')
end

-- A key of another type gives an error table, whose fields read as absent.
local held = redis.pcall('HMGET', lease, 'token', 'awaited')
if held[1] == token then
  return { 'lease', token, 0, '' }
end

if urgency ~= 'seize' then
  local stored = redis.pcall('HMGET', entry, 'id', 'ttl')
  local ttl, left = tonumber(stored[2] or ''), redis.call('PTTL', entry)
  if is_id(stored[1]) and stored[1] ~= known and ttl and left > 0 and ttl >= left
      and redis.call('HSTRLEN', entry, 'data') <= max_bytes then
    return { 'entry', stored[1], math.min(ttl - left, 2 ^ 42), redis.call('HGET', entry, 'data') or '' }
  end

  local word = redis.pcall('HMGET', ended, 'token', 'code')
  local code = tonumber(word[2] or '')
  if is_id(word[1]) and code and code >= 0 and code < 65536 and redis.call('PTTL', ended) > 0
      and (word[1] == awaited or (urgency == 'refresh' and code > 0)) then
    return { 'ended', word[1], code, '' }
  end

  left = redis.call('PTTL', lease)
  if is_id(held[1]) and left >= 0 then
    if not held[2] then
      redis.call('HSET', lease, 'awaited', 1)
    end
    return { 'busy', held[1], left, '' }
  end
end

if held.err then
  redis.call('DEL', lease)
end
-- The 'awaited' field of a seized lease stays, so those who wait are rung when this one ends.
redis.call('HSET', lease, 'token', token)
redis.call('PEXPIRE', lease, term)
return { 'lease', token, 0, '' }
