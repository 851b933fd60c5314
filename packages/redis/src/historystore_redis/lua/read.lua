-- Answers a Query. KEYS: a head and its log. ARGV: the terms, then the fields wanted.
-- Returns 0 for no conversation, 1 if the head is the one held, or else {head, fields, commits}.

local USUAL_TURN = 3.5 -- messages

local head_key, log_key = KEYS[1], KEYS[2]
local packed = redis.call('HGET', head_key, 'head')
if not packed then return 0 end

local held, start, stop, last, everything = unpack(cmsgpack.unpack(ARGV[1]), 1, 5)
local head = open_head(packed)
if head and head.tag == held then return 1 end

local fields = everything and redis.call('HGETALL', head_key) or {}
for n = 2, #ARGV do
  local value = redis.call('HGET', head_key, ARGV[n])
  if value then
    fields[#fields + 1] = ARGV[n]
    fields[#fields + 1] = value
  end
end

local count = head and head.count or 0
start, stop = math.max(start, count - (last or count)), math.min(stop or count, count)
if start >= stop then return {packed, fields, {}} end

-- Where the commit that holds a message is, or nil if damage is in the way. Neighbours tend to be
-- of like size, so guesses in proportion come first. Bisection then bounds the worst case.
local function locate(message)
  local length = redis.call('LLEN', log_key)
  local low, high = 0, length   -- positions, which hold the messages...
  local first, after = 0, count -- ...from `first` up to `after`
  for probe = 1, math.huge do
    if high - low < 2 then return low end
    local guess = low + math.floor((high - low) * (message - first) / (after - first))
    if low == 0 and after - message < message then
      -- Old commits are bundles, so they say little of the newest, which hold a turn each.
      local each = high < length and (count - after) / (length - high) or USUAL_TURN
      guess = high - math.ceil((after - message) / each)
    end
    if probe > 3 then
      -- No commit is empty, so the answer is no further from either end than the message is.
      local least = math.max(low, high - (after - message))
      guess = math.floor((least + math.min(high - 1, low + (message - first))) / 2)
    end
    guess = math.max(low, math.min(guess, high - 1))
    local from, to = span_of(redis.call('LINDEX', log_key, guess))
    if not from then return nil end
    if message < from then
      high, after = guess, from
    elseif message >= to then
      low, first = guess + 1, to
    else
      return guess
    end
  end
end

local from = start > 0 and locate(start) or 0
local to = stop < count and locate(stop - 1) or -1
return {packed, fields, redis.call('LRANGE', log_key, from, to)}
