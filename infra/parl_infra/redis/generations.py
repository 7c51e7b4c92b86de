"""Detects that Redis may have lost entries: it was emptied, restarted, replaced by a lagging
replica, or has evicted keys.

Each such sign begins a new *generation*. A script checks for the signs with every swap of the
ledger, so no claim can miss a loss. A generation's *fence* is the end offset of each partition of
the run log, read after the generation began. A write that was dispatched before the fence may have
had an entry that is now gone. Comparing offsets needs no clock.

The key holds `IDENTITY|TIME|FENCE`. The fence is empty until a service sets it, and is `-` in a
store of format 1 that has lost nothing, where the time alone decides.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

CREATED_AT_KEY, GENERATION_KEY = "parl:born", "parl:generation"

# A user without permission for INFO can't see the signs, so assumes a loss after each outage.
GENERATION = """
local function generation(key, born_key, after_outage)
  local can_see, info = pcall(redis.call, 'INFO', 'server', 'replication', 'stats')
  local function field(name)
    return can_see and string.match(info, '\\n' .. name .. ':(%w+)') or ''
  end
  local evicted = field('evicted_keys')
  local identity = field('run_id') .. ',' .. field('master_replid') .. ',' .. evicted .. '|'
  local known, born = redis.call('GET', key), redis.call('GET', born_key)
  local is_same = known and string.sub(known, 1, #identity) == identity
  if born and is_same and (field('run_id') ~= '' or after_outage ~= '1') then return known end
  local time = redis.call('TIME')
  local now = time[1] .. string.format('%03d', math.floor(time[2] / 1000))
  local value = identity .. now .. '|'
  if not born then redis.call('SET', born_key, now)
  elseif not known and evicted == '0' then value = identity .. born .. '|-' end
  redis.call('SET', key, value)
  return value
end
"""
CHECK = f"{GENERATION}return generation(KEYS[1], KEYS[2], ARGV[1])"

LogEnds = Callable[[], Awaitable[tuple[int, ...]]]


class Generation(NamedTuple):
    key: str
    value: bytes

    @property
    def began_at(self) -> int:
        return int(self.value.split(b"|")[1])

    @property
    def lacks_fence(self) -> bool:
        return self.value.endswith(b"|")

    @property
    def fence(self) -> tuple[int, ...] | None:
        text = self.value.rpartition(b"|")[2]
        return None if text in (b"", b"-") else tuple(map(int, text.split(b",")))

    def fenced(self, ends: tuple[int, ...]) -> "Generation":
        fence = b",".join(b"%d" % end for end in ends)
        return Generation(self.key, b"%b|%b" % (self.value.rpartition(b"|")[0], fence))
