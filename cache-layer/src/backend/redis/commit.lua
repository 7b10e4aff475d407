-- Writes the entries KEYS[2..] and ends the lease, if the token still holds it.
-- ARGV: token, channel, bucket, then a TTL and the bytes for each entry.
local lease, token = KEYS[1], ARGV[1]

local held = redis.pcall('HMGET', lease, 'token', 'awaited')
if held[1] ~= token then
  -- A call that is sent twice finds its own work done.
  return redis.pcall('HGET', KEYS[2], 'id') == token and 1 or 0
end

redis.call('HSET', lease, 'token', token) -- changes nothing, but a full server refuses it
for index = 2, #KEYS do
  local ttl, data = ARGV[2 * index], ARGV[2 * index + 1]
  redis.call('DEL', KEYS[index])
  redis.call('HSET', KEYS[index], 'id', token, 'ttl', ttl, 'data', data)
  redis.call('PEXPIRE', KEYS[index], ttl)
end
redis.call('DEL', lease)
if held[2] then
  -- An ACL may forbid this, and then the others poll.
  redis.pcall('PUBLISH', ARGV[2], ARGV[3])
end
return 1
