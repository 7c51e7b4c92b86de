"""When a schedule ticks, and what is stored of it. Times are milliseconds since 1970."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import count, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from parl_schemas.base import Versioned
from parl_schemas.errors import ConfigError

_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_FORMS = 'a cron line of five fields, such as "30 9 * * MON-FRI", or "every 30s" (also m, h, d)'
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class ScheduleState(Versioned):
    schedule: str
    tick: int
    """The latest tick that was run or skipped."""
    run: str | None = None
    """The request_id of the latest run."""
    submitted: bool = True


def state_key(agent: str) -> str:
    return f"parl:schedule:{agent}"


class Schedule:
    """An interval, which counts from 1970, or a cron line, which follows Debian's cron. A fixed
    time of day ticks once when the clocks repeat it, and straight after the gap when they skip it.
    """

    def __init__(self, text: str, timezone: str | None = None) -> None:
        if not isinstance(text, str):
            raise ConfigError(f"schedule is {_FORMS}")
        self.zone = _zone(timezone)
        self._every_ms = 0
        self._cron = _NICKNAMES.get(text.strip().lower(), text)
        if found := re.fullmatch(r"\s*every\s+0*([1-9][0-9]{0,4})\s*([smhd])\s*", text, re.I):
            self._every_ms = int(found[1]) * _UNIT_MS[found[2].lower()]
            if timezone is not None and _UNIT_MS["h"] % self._every_ms:
                raise ConfigError(f"{text!r} does not follow a time zone; write it as a cron line")
        elif len(self._cron.split()) != 5:
            raise ConfigError(f"schedule is {_FORMS}, not {text!r}")
        elif next(self._ticks_after(0), None) is None:
            raise ConfigError(f"the schedule {text!r} never comes")

    def next_tick(self, after: int) -> int:
        return next(self._ticks_after(after))

    def latest_tick(self, after: int, until: int) -> int | None:
        """Looks back ever further, so that a long downtime costs no more than a short one."""
        span = 1000
        while True:
            start = max(until - span, after)
            latest = max(takewhile(lambda at: at <= until, self._ticks_after(start)), default=None)
            if latest is not None or start == after:
                return latest
            span *= 2

    def _ticks_after(self, start: int) -> Iterator[int]:
        if self._every_ms:
            return count((start // self._every_ms + 1) * self._every_ms, self._every_ms)
        from cronsim import CronSim, CronSimError  # Few processes have a schedule.

        try:
            times = CronSim(self._cron, datetime.fromtimestamp(start // 1000, self.zone))
        except CronSimError as error:
            raise ConfigError(f"the schedule {self._cron!r} is wrong: {error}") from None
        # From inside a repeated hour, cronsim may give a time of that hour's first pass.
        return (at for at in (int(time.timestamp()) * 1000 for time in times) if at > start)


def _zone(name: str | None) -> tzinfo:
    try:
        return UTC if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ConfigError(
            f'there is no time zone {name!r}; give one such as "Europe/Oslo"'
        ) from None
