-- A log is a list: the head, then the records. So a record's number is its index, and an eviction
-- takes a conversation whole. A shard has two sorted sets of "scope updated id", ordered as text. In its
-- index, a scope is a tenant. In its owners, it is "tenant:user", and only owned conversations are there.
-- Numbers are passed on as the text that they came in, because Lua would print long ones rounded.
-- A shard's deletion marks are a hash of tokens and a sorted set of times. They have no expiry in
-- Redis, which would let a `volatile-*` policy evict them.

local index, log = KEYS[1], KEYS[2]
local owners = index .. ':owners'
local mark_tokens, mark_times = index .. ':deletion-tokens', index .. ':deletion-times'
local expiry_cutoff = tonumber(ARGV[2])
local api = {}

local function parse(head)
  local generation, length, updated, user = string.match(head, '^(%d+) (%d+) %d+ %d+ (%d+) ?(%x*)$')
  return {text = head, generation = generation, length = tonumber(length), updated = updated, user = user}
end

local function stored(key)
  local head = redis.call('LINDEX', key, 0)
  return head and parse(head)
end

local function live(head)
  return head and tonumber(head.updated) >= expiry_cutoff
end

local function set_of(scope)
  return string.find(scope, ':', 1, true) and owners or index
end

-- A log's entry in the index, and its entry in the owners if it has one.
local function entries(key, head)
  local tenant, id = string.match(key, ':(%x*):(%x*)$')
  local place = ' ' .. head.updated .. ' ' .. id
  return tenant .. place, head.user ~= '' and tenant .. ':' .. head.user .. place
end

local function list(key, head)
  local entry, owned = entries(key, head)
  redis.call('ZADD', index, 0, entry)
  if owned then redis.call('ZADD', owners, 0, owned) end
end

local function unlist(key, head)
  local entry, owned = entries(key, head)
  redis.call('ZREM', index, entry)
  if owned then redis.call('ZREM', owners, owned) end
end

local function erase(key, head)
  redis.call('UNLINK', key)
  unlist(key, head)
end

-- The key and head that an entry names. An entry that has outlived an evicted log is removed.
local function follow(member)
  local tenant, id = string.match(member, '^(%x*)%S* %d+ (%x*)$')
  local key = index .. ':' .. tenant .. ':' .. id
  local head = stored(key)
  if head then
    local entry, owned = entries(key, head)
    if member == entry or member == owned then return key, head end
  end
  redis.call('ZREM', set_of(member), member)
end

-- Iterates over the scopes in a range of a set. '!' sorts just above the space that ends one.
local function scopes(set, from, to)
  return function()
    local member = redis.call('ZRANGEBYLEX', set, from, to, 'LIMIT', 0, 1)[1]
    if not member then return end
    local scope = string.match(member, '^%S*')
    from = '(' .. scope .. '!'
    return scope
  end
end

local function newest(scope, below, limit)
  local oldest = '[' .. scope .. ' ' .. ARGV[2]
  return redis.call('ZREVRANGEBYLEX', set_of(scope), '(' .. below, oldest, 'LIMIT', 0, limit)
end

local function is_in_use(scope)
  return #api.conversations(scope, scope .. '!', 1) > 0
end

-- Adds ARGV[first] to ARGV[last] as records, if the new head is the stored one with that many more.
local function advance(text, first, last)
  local old, new = stored(log), parse(text)
  if old and not live(old) then
    erase(log, old)
    old = nil
  end
  if new.length - (last - first + 1) ~= (old and old.length or 0) then return false end
  if old and old.generation ~= new.generation then return false end
  if old and old.user ~= '' and old.user ~= new.user then return false end
  -- A full server refuses a script's first write or none, and only a write that needs memory.
  if old then
    redis.call('LSET', log, 0, text)
    unlist(log, old)
  else
    redis.call('RPUSH', log, text)
  end
  for i = first, last do redis.call('RPUSH', log, ARGV[i]) end
  list(log, new)
  return true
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

function api.append(head)
  return advance(head, 4, #ARGV) and 1 or 0
end

-- After `count` come that many new records, and then each replacement's number and text.
function api.rewrite(head, count)
  local last = 4 + tonumber(count)
  if not advance(head, 5, last) then return 0 end
  for i = last + 1, #ARGV, 2 do redis.call('LSET', log, ARGV[i], ARGV[i + 1]) end
  return 1
end

-- A full server allows a removal, and then lets the script that made it finish. So these two start with one.
function api.delete(fingerprint, token, now)
  redis.call('HDEL', mark_tokens, fingerprint)
  redis.call('HSET', mark_tokens, fingerprint, token)
  redis.call('ZADD', mark_times, now, fingerprint)
  local head = stored(log)
  if head then erase(log, head) end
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

function api.conversations(scope, below, limit)
  local found = {}
  repeat
    local members = newest(scope, below, tonumber(limit) - #found)
    for _, member in ipairs(members) do
      local _, head = follow(member)
      if head then table.insert(found, {member, head.text}) end
      below = member
    end
  until #members == 0
  return found
end

function api.users(tenant, after, limit)
  local found = {}
  for scope in scopes(owners, '(' .. tenant .. ':' .. after .. '!', '(' .. tenant .. ';') do
    if #found >= tonumber(limit) then break end
    if is_in_use(scope) then table.insert(found, string.match(scope, '%x*$')) end
  end
  return found
end

function api.tenants()
  local found = {}
  for tenant in scopes(index, '-', '+') do
    if is_in_use(tenant) then table.insert(found, tenant) end
  end
  return found
end

function api.sweep(limit)
  local left = tonumber(limit)
  for tenant in scopes(index, '-', '+') do
    local from, to = '[' .. tenant .. ' ', '(' .. tenant .. ' ' .. ARGV[2]
    for _, member in ipairs(redis.call('ZRANGEBYLEX', index, from, to, 'LIMIT', 0, left)) do
      local key, head = follow(member)
      if key then erase(key, head) end
      left = left - 1
    end
    if left == 0 then return 1 end
  end
  return 0
end

return api[ARGV[1]](ARGV[3], ARGV[4], ARGV[5])
