-- A cached tail is a list: the head that it ends at, then up to `size` records.

local tail = KEYS[1]
local head = redis.call('LINDEX', tail, 0)
local api = {}

function api.get(current, count)
  if head ~= current or redis.call('LLEN', tail) <= tonumber(count) then return {} end
  return redis.call('LRANGE', tail, '-' .. count, -1)
end

-- The records extend the cached tail if its head starts with `previous`, and otherwise replace it.
function api.put(current, previous, size, expiry)
  if head == 'deleted' then return end
  local length, keep = redis.call('RPUSH', tail, unpack(ARGV, 6)), #ARGV - 5
  if head and string.sub(head, 1, #previous) == previous then
    keep = math.min(length - 1, tonumber(size))
  end
  redis.call('LTRIM', tail, -keep, -1)
  redis.call('LPUSH', tail, current)
  redis.call('PEXPIRE', tail, expiry)
end

-- The marker turns away a `put` that was already on its way.
function api.erase()
  redis.call('UNLINK', tail)
  redis.call('RPUSH', tail, 'deleted')
  redis.call('EXPIRE', tail, 30)
  return 1
end

return api[ARGV[1]](ARGV[2], ARGV[3], ARGV[4], ARGV[5])
