-- Ends the lease with nothing stored, if the token still holds it, and leaves word of why.
local lease, ended = KEYS[1], KEYS[2]
local token, channel, bucket, code, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local held = redis.pcall('HMGET', lease, 'token', 'awaited')
if held[1] ~= token then
  -- If the lease was evicted, so was the note that others wait for it.
  redis.pcall('PUBLISH', channel, bucket)
  return 0
end

redis.call('DEL', lease, ended)
if code then
  redis.call('HSET', ended, 'token', token, 'code', code)
  redis.call('PEXPIRE', ended, ttl)
end
if held[2] then
  redis.pcall('PUBLISH', channel, bucket)
end
return 1
