-- A log is a list: the head, then the records. So a record's number is its index, and an eviction
-- takes a conversation whole. A shard's index is a sorted set of "tenant updated id", ordered as text.
-- Numbers are passed on as the text that they came in, because Lua would print long ones rounded.
-- A shard's deletion marks are a hash of tokens and a sorted set of times. They have no expiry in
-- Redis, which would let a `volatile-*` policy evict them.

local index, log = KEYS[1], KEYS[2]
local mark_tokens, mark_times = index .. ':deletion-tokens', index .. ':deletion-times'
local expiry_cutoff = tonumber(ARGV[2])
local api = {}

local function parse(head)
  local generation, length, updated = string.match(head, '^(%d+) (%d+) %d+ %d+ (%d+)$')
  return {text = head, generation = generation, length = tonumber(length), updated = updated}
end

local function stored(key)
  local head = redis.call('LINDEX', key, 0)
  return head and parse(head)
end

local function live(head)
  return head and tonumber(head.updated) >= expiry_cutoff
end

local function entry(head)
  local tenant, id = string.match(log, ':(%x*):(%x*)$')
  return tenant .. ' ' .. head.updated .. ' ' .. id
end

local function erase(head)
  redis.call('UNLINK', log)
  redis.call('ZREM', index, entry(head))
end

-- The key and head that an entry names. An entry that has outlived an evicted log is removed.
local function follow(member)
  local tenant, updated, id = string.match(member, '^(%x*) (%d+) (%x*)$')
  local key = index .. ':' .. tenant .. ':' .. id
  local head = stored(key)
  if head and head.updated == updated then return key, head end
  redis.call('ZREM', index, member)
end

-- Iterates over the shard's tenants. '!' sorts just above the space that ends one.
local function tenants()
  local from = '-'
  return function()
    local member = redis.call('ZRANGEBYLEX', index, from, '+', 'LIMIT', 0, 1)[1]
    if not member then return end
    local tenant = string.match(member, '^%x*')
    from = '(' .. tenant .. '!'
    return tenant
  end
end

local function newest(tenant, below, limit)
  return redis.call('ZREVRANGEBYLEX', index, '(' .. below, '[' .. tenant .. ' ' .. ARGV[2], 'LIMIT', 0, limit)
end

function api.tail(after, limit)
  local head = stored(log)
  if not live(head) then return {} end
  local count = math.min(head.length - tonumber(after), tonumber(limit))
  return {head.text, count > 0 and redis.call('LRANGE', log, -count, -1) or {}}
end

function api.read(generation, first, last)
  local head = stored(log)
  if not live(head) or head.generation ~= generation then return {} end
  return redis.call('LRANGE', log, first, last)
end

function api.append(text)
  local old, new = stored(log), parse(text)
  if old and not live(old) then
    erase(old)
    old = nil
  end
  if new.length - (#ARGV - 3) ~= (old and old.length or 0) then return 0 end
  if old and old.generation ~= new.generation then return 0 end
  -- A full server refuses a script's first write or none, and only a write that needs memory.
  for i = old and 4 or 3, #ARGV do redis.call('RPUSH', log, ARGV[i]) end
  if old then
    redis.call('LSET', log, 0, text)
    redis.call('ZREM', index, entry(old))
  end
  redis.call('ZADD', index, 0, entry(new))
  return 1
end

-- A full server allows a removal, and then lets the script that made it finish. So these two start with one.
function api.delete(fingerprint, token, now)
  redis.call('HDEL', mark_tokens, fingerprint)
  redis.call('HSET', mark_tokens, fingerprint, token)
  redis.call('ZADD', mark_times, now, fingerprint)
  local head = stored(log)
  if head then erase(head) end
  return live(head) and 1 or 0
end

function api.raise_format(version)
  local key = KEYS[1]
  local found = tonumber(redis.call('GET', key) or 0)
  if found >= tonumber(version) then return found end
  redis.call('DEL', key)
  redis.call('SET', key, version)
  return tonumber(version)
end

function api.last_deletion(fingerprint, mark_cutoff)
  local made = redis.call('ZSCORE', mark_times, fingerprint)
  if not made or tonumber(made) < tonumber(mark_cutoff) then return 0 end
  return redis.call('HGET', mark_tokens, fingerprint) or 0
end

function api.probe(filler)
  local scratch = index .. ':probe'
  redis.call('RPUSH', scratch, filler)
  redis.call('DEL', scratch)
end

function api.sweep_marks(limit, mark_cutoff)
  local old = redis.call('ZRANGEBYSCORE', mark_times, '-inf', '(' .. mark_cutoff, 'LIMIT', 0, limit)
  if #old == 0 then return 0 end
  redis.call('HDEL', mark_tokens, unpack(old))
  return redis.call('ZREM', mark_times, unpack(old))
end

function api.conversations(tenant, below, limit)
  local found = {}
  repeat
    local members = newest(tenant, below, tonumber(limit) - #found)
    for _, member in ipairs(members) do
      local _, head = follow(member)
      if head then table.insert(found, {member, head.text}) end
      below = member
    end
  until #members == 0
  return found
end

function api.tenants()
  local found = {}
  for tenant in tenants() do
    if #api.conversations(tenant, tenant .. '!', 1) > 0 then table.insert(found, tenant) end
  end
  return found
end

function api.sweep(limit)
  local left = tonumber(limit)
  for tenant in tenants() do
    local from, to = '[' .. tenant .. ' ', '(' .. tenant .. ' ' .. ARGV[2]
    for _, member in ipairs(redis.call('ZRANGEBYLEX', index, from, to, 'LIMIT', 0, left)) do
      local key = follow(member)
      if key then redis.call('UNLINK', key) end
      redis.call('ZREM', index, member)
      left = left - 1
    end
    if left == 0 then return 1 end
  end
  return 0
end

return api[ARGV[1]](ARGV[3], ARGV[4], ARGV[5])
